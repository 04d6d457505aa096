"""How long a user waits, each time beside a peer: python benchmarks/latency.py watch|resnet|fix [ROUNDS [PROGRAM]]

watch   a save under --watch, beside a cold check of PROGRAM (default: programs/vae.py). Each save changes the step.
resnet  a cold verdict on ResNet-50 with both backends, beside `import tensorflow, keras`.
fix     `fix` of a program whose second fault lies behind its first, beside a cold check of the repaired program.

Each figure is the median of ROUNDS (default 3), with the open XLA and no cache. CPU time is that of all processes.
"""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import NamedTuple

import psutil

from tpuready.offline import NO_METADATA

HERE = Path(__file__).resolve().parent
VAE, RESNET = HERE / "programs/vae.py", HERE / "reference/resnet.py"
TPUREADY = Path(sys.executable).with_name("tpuready")
FLAGS = ("--compiler", "xla", "--no-cache", "--timeout", "3000")
FAULTS = {"Adam(1e-3)": "Adam(lr=1e-3)", "normal(tf.shape(mean))": "normal((BATCH, LATENT))"}


class Cost(NamedTuple):
    wall: float
    cpu: float


class Timed:
    """A running command. Its CPU time is sampled, since the system loses that of processes that are killed."""

    def __init__(self, *command):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self._cpu, self._since = {}, Cost(time.perf_counter(), 0)
        self.process = psutil.Popen(command, text=True, env=os.environ | NO_METADATA, **pipes)
        threading.Thread(target=self._sample, daemon=True).start()

    def lap(self):
        """Return the cost since the last lap."""
        self._look()
        before, self._since = self._since, Cost(time.perf_counter(), sum(self._cpu.values()))
        return Cost(self._since.wall - before.wall, self._since.cpu - before.cpu)

    def _sample(self):
        while self.process.returncode is None:
            self._look()
            time.sleep(0.2)

    def _look(self):
        with contextlib.suppress(psutil.Error):
            for each in (self.process, *self.process.children(recursive=True)):
                self._cpu = {**self._cpu, each.pid: sum(each.cpu_times()[:2])}


def run(*command):
    timed = Timed(*command)
    output, _ = timed.process.communicate()
    assert timed.process.returncode == 0, output
    return timed.lap()


def check(program, *words):
    return run(TPUREADY, "check", program, *FLAGS, *words)


def compare(name, costs, peers, target):
    cost, peer = (Cost(*map(statistics.median, zip(*each, strict=True))) for each in (costs, peers))
    print(f"{name}: {cost.wall:.1f} s against {peer.wall:.1f} s, {cost.wall / peer.wall:.2f}x (target: {target}x)")
    print(f"  CPU time: {cost.cpu:.1f} s against {peer.cpu:.1f} s, {cost.cpu / peer.cpu:.2f}x")


def watch(rounds, program):
    text = program.read_text()
    assert "1e-3" in text, "each save changes the learning rate, which must be written as 1e-3"
    Path("train.py").write_text(text)
    cold, warm = [], []
    timed = Timed(TPUREADY, "check", "train.py", "--watch", "--format", "json", "--tpu", "v3-8", *FLAGS)
    try:
        timed.process.stdout.readline()
        for number in range(rounds):
            timed.lap()
            while time.sleep(2) or timed.lap().cpu > 0.1:  # the user edits for as long as the warm child imports
                pass
            cold.append(check("train.py", "--tpu", "v3-8"))
            timed.lap()
            Path("train.py").write_text(text.replace("1e-3", f"{number + 2}e-3"))
            report = json.loads(timed.process.stdout.readline())
            warm.append(timed.lap())
            assert report["verdict"] == "ready", report
    finally:
        timed.process.terminate()
        timed.process.wait()
    compare("a save under --watch", warm, cold, 0.3)


def resnet(rounds, program):
    imports, jax, tensorflow = [], [], []
    for _ in range(rounds):
        imports.append(run(sys.executable, "-c", "import tensorflow, keras"))
        jax.append(check(RESNET, "--", "jax"))
        tensorflow.append(check(RESNET, "--", "tensorflow"))
    compare("ResNet-50 on JAX", jax, imports, 2)
    compare("ResNet-50 on TensorFlow", tensorflow, imports, 2.5)


def fix(rounds, program):
    text = program.read_text()
    for right, wrong in FAULTS.items():
        assert right in text, right
        text = text.replace(right, wrong)
    fixes, cold = [], []
    for number in range(rounds):
        path = Path(f"train_{number}.py")
        path.write_text(text)
        fixes.append(run(TPUREADY, "fix", path, "--tpu", "v3-8", *FLAGS))
        cold.append(check(path, "--tpu", "v3-8"))
    compare("fix with two layers of faults", fixes, cold, 3)


if __name__ == "__main__":
    parts = {"watch": watch, "resnet": resnet, "fix": fix}
    name, rounds, program = [*sys.argv[1:], *("", 3, VAE)[len(sys.argv) - 1 :]]
    if name not in parts:
        sys.exit(__doc__)
    program = Path(program).resolve()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        parts[name](int(rounds), program)
