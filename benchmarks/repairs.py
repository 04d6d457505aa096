"""Whether plain `fix` keeps results, and what it costs: python benchmarks/repairs.py results|time [COUNT [FIRST_SEED]]

results  repairs COUNT generated loops (default 40), and runs each repaired one on 8 CPU cores beside its original.
time     times `fix` of three loops, COUNT times each (default 3), beside a cold check of the repaired program.
"""

import contextlib
import sys
import tempfile
from pathlib import Path

from latency import FLAGS, TPUREADY, check, compare, run

from tpuready.checking import Options
from tpuready.checking.listener import Listener
from tpuready.checking.standby import NextCheck, Standby
from tpuready.checking.trials import Rehearsals
from tpuready.program import load
from tpuready.repair.loop import Repairer

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests/repair"))
import generated

TIMED = {
    "an ordinary loop": generated.plain(),
    "a short batch and an annealed weight": generated.plain(feed="short batch", python="annealed"),
    "BatchNorm and clipping": generated.plain(layers="batch norm", clipping="norm"),
}


def results(count=40, first=0):
    pairs = []
    with Standby(NextCheck.AT_ONCE) as standby:
        for seed in range(first, first + count):
            choices, original = generated.drawn(seed), Path(f"loop_{seed}.py")
            original.write_text(generated.program(choices))
            outcome = Repairer(Rehearsals(Options(), Listener(), standby), 8).repair(load(str(original)))
            if outcome.made:
                pairs.append((original, original.with_stem(f"repaired_{seed}")))
                pairs[-1][1].write_text(outcome.program.cells[0].source)
            reasons = [each.refusal or each.changes for each in (*outcome.withheld, *outcome.refused)]
            print(seed, *choices.values(), "repaired" if outcome.made else f"left: {reasons}", sep=", ", flush=True)
    wrong = generated.disagreements(pairs)
    print(f"{len(pairs)} of {count} repaired; other results in {len(wrong)}", *(pair[0] for pair in wrong))


def time(rounds=3):
    for name, choices in TIMED.items():
        fixes, cold = [], []
        for _ in range(rounds):
            Path("train.py").write_text(generated.program(choices))
            fixes.append(run(TPUREADY, "fix", "train.py", *FLAGS))
            cold.append(check("train.py"))
        compare(f"fix of {name}", fixes, cold, 3)


if __name__ == "__main__":
    parts = {"results": results, "time": time}
    if sys.argv[1:2] not in ([name] for name in parts):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        parts[sys.argv[1]](*map(int, sys.argv[2:]))
