"""A stand-alone parent, for tests that change its user or kill it: parent.py FOLDER [TARGET SOURCE] < CODE."""

import os
import sys
from pathlib import Path

from tpuready.guard.launch import Guard, Policy

folder = Path(sys.argv[1])
maps = {sys.argv[2]: Path(sys.argv[3])} if sys.argv[2:] else {}
with Guard(Policy(folder, folder / "train.py", maps=maps)) as guard:
    print(guard.kind, flush=True)
    child = guard.start("guarded", os.environ)
    child.stdin.write(sys.stdin.buffer.read())
    child.stdin.close()
    for line in child.stdout:
        print(line.decode(), end="", flush=True)
    sys.stderr.buffer.write(child.stderr.read())
    sys.exit(child.wait())
