"""tpuready's lowering beside tensorflow-tpu's: python benchmarks/lowering.py REFERENCE_PYTHON

REFERENCE_PYTHON belongs to an environment with `tensorflow-tpu==2.20.0 libtpu==0.0.14`. Both lowerings go to the
libtpu that is installed beside tpuready. The target is the same verdict, and memory within 5%.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import tpuready
from tpuready.compiler import cache, choice
from tpuready.compiler.libtpu.backend import ENVIRONMENT
from tpuready.compiler.service import Compiler
from tpuready.offline import NO_METADATA
from tpuready.records import tpus
from tpuready.records.compiling import Module

PROGRAM = Path(__file__).with_name("programs") / "operations.py"
TPU = tpus.find("v5e-1")
REFERENCE_ENVIRONMENT = NO_METADATA | ENVIRONMENT


def reference(python):
    """Return each operation's memory, or None where it is refused."""
    libtpu = choice.choose("libtpu")
    stored = cache.Cache(cache.default_folder(), libtpu.identity)
    with tempfile.TemporaryDirectory() as folder, Compiler(libtpu, stored) as compiler:
        subprocess.run(
            [python, PROGRAM, folder], env=os.environ | REFERENCE_ENVIRONMENT, check=True, capture_output=True
        )
        lowered = {file.name: file.read_bytes() for file in sorted(Path(folder).iterdir())}
        return {
            name: compiler.submit(Module(code, "hlo"), TPU).result().memory_bytes if code else None
            for name, code in lowered.items()
        }


def main(python):
    expected = reference(python)
    ours = {step.name: step.memory_bytes for step in tpuready.check(PROGRAM, TPU.name, compiler="libtpu").steps}
    misses = 0
    print(f"{'operation':20} {'reference':>12} {'tpuready':>12}  ratio")
    for name, wanted in expected.items():
        got = ours[name]
        agrees = abs(got / wanted - 1) <= 0.05 if got and wanted else got == wanted
        misses += not agrees
        ratio = f"{got / wanted:.3f}" if got and wanted else ""
        print(f"{name:20} {wanted or 'refused':>12} {got or 'refused':>12}  {ratio}{'' if agrees else '  MISSED'}")
    return misses


if __name__ == "__main__":
    sys.exit(bool(main(sys.argv[1])) if len(sys.argv) == 2 else __doc__)
