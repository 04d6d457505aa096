"""Whether verdicts agree with plain Python: python benchmarks/verdicts.py [COUNT [FIRST_SEED]] [--set-aside]

Each of COUNT generated programs (default 200) is run to its end, and checked for a TPU of one core. `--set-aside` adds
the parts that are kept out of tuning; use it, with fresh seeds, only for a figure that is to be quoted.
"""

import collections
import contextlib
import os
import sys
import tempfile
from pathlib import Path

from tpuready.offline import NO_METADATA

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests/check"))
import generated


def outcome(text):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        return generated.outcome(text)


def main(count=200, first=0, set_aside=False):
    tally = collections.Counter()
    for seed in range(first, first + count):
        text, parts = generated.program(seed, set_aside)
        found = outcome(text)
        ending = "crashes" if found.crash_lines else "ends well"
        tally[ending, found.judgement] += 1
        print(f"{seed}: {ending}, {found.verdict}: {found.judgement} ({', '.join(parts)})", flush=True)
    for (ending, judgement), number in sorted(tally.items()):
        print(f"{ending}, {judgement}: {number}")


if __name__ == "__main__":
    os.environ.update(NO_METADATA)
    main(*(int(word) for word in sys.argv[1:] if word != "--set-aside"), set_aside="--set-aside" in sys.argv)
