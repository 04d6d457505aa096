"""What running every turn costs, beside plain Python: python benchmarks/loops.py [ROUNDS]

Times are wall times, and medians of ROUNDS rounds (default 3). The compiler's answers are not cached.
"""

import statistics
import sys

from check import PROGRAMS, check, run


def beside_plain_python(program, *arguments):
    checked = check(program, "--tpu", "v5e-1", "--", *arguments, verdicts=("ready", "inconclusive"))
    return checked.seconds, run(sys.executable, PROGRAMS / program, *arguments).seconds


def ten_times_the_epochs():
    return [check("small_steps.py", "--tpu", "v5e-1", "--", epochs).seconds for epochs in ("100000", "10000")]


def main(rounds=3):
    measures = {
        "30,000 small steps, beside their plain run (target: 3)": lambda: beside_plain_python("small_steps.py", "100"),
        "Python that runs no step, beside its plain run (target: 2)": lambda: beside_plain_python("no_step.py"),
        "ten times the epochs, past the budget (target: 1.2)": ten_times_the_epochs,
    }
    for name, measure in measures.items():
        own, peer = map(statistics.median, zip(*(measure() for _ in range(rounds)), strict=True))
        print(f"{name}: {own:.1f} s and {peer:.1f} s, {own / peer:.2f}x")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
