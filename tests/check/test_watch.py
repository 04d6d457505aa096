"""`check --watch` as a user meets it, and what is left when it ends."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from tpuready.checking.saves import Saves

TPUREADY = str(Path(sys.executable).with_name("tpuready"))
PROGRAM = """\
import os
os.environ["JAX_ENABLE_X64"] = "0"
import jax
import jax.numpy as jnp
import model

@jax.jit
def step(weights, batch):
    return weights - jax.grad(lambda w: (batch @ w).sum())(weights)

weights = jnp.ones((model.WIDTH, 4))
for _ in range(100):
    weights = step(weights, jnp.ones((16, 8)))
"""


@contextlib.contextmanager
def watching(*words):
    command = [TPUREADY, "check", "train.py", "--watch", "--format", "json", "--compiler", "xla", *words]
    with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


def status(process):
    return next(line for line in process.stderr if "waiting for a save" in line)


def test_each_save_gets_the_report_of_a_cold_check():
    Path("train.py").write_text(PROGRAM)
    Path("model.py").write_text("WIDTH = 8")
    with watching("--tpu", "v5e-1") as process:
        cold = json.loads(process.stdout.readline())
        assert cold["verdict"] == "ready"
        status(process)

        Path("model.py").write_text("WIDTH = 9")
        assert json.loads(process.stdout.readline())["verdict"] == "blocked"
        assert "without the warm child" not in status(process)

        Path("train.py").unlink()
        assert "train.py" in status(process)
        Path("model.py").write_text("WIDTH = 8")
        status(process)
        Path("train.py").write_text(PROGRAM)
        assert json.loads(process.stdout.readline()) == cold
        assert "without the warm child" not in status(process)


@pytest.mark.only_on("linux", "darwin", reason="Windows has no such signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGKILL"])
def test_nothing_outlives_the_command(name):
    Path("train.py").write_text("import numpy")
    with watching() as process:
        status(process)
        family = process.children(recursive=True)
        assert {"tpuready.rehearsal", "tpuready.compiler.xla.worker"} & set(map(last_word, family))
        process.send_signal(signal.Signals[name])
        assert process.wait() == (130 if name == "SIGINT" else -signal.SIGKILL)
    deadline = time.monotonic() + 60
    while any(map(is_alive, family)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not any(map(is_alive, family))
    assert not list(Path(os.environ["TMPDIR"]).glob("tpuready-check-*"))


def last_word(process):
    with contextlib.suppress(psutil.Error, IndexError):  # the last check's child is ending
        return process.cmdline()[-1]
    return None


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def test_a_save_during_a_check_is_not_missed():
    Path("train.py").write_text("a")
    saves = Saves()
    saves.add(["train.py"])
    saves.begin()
    Path("train.py").write_text("ab")
    saves.wait()
    Path("other").mkdir()
    saves.begin()
    Path("other/late.py").write_text("")
    os.utime("other/late.py", (time.time() + 1,) * 2)
    saves.add(["other/late.py"])
    started = time.monotonic()
    saves.wait()
    assert time.monotonic() - started < 30


def test_watch_does_not_go_with_a_page():
    done = subprocess.run([TPUREADY, "check", "a.py", "--watch", "--format", "html"], capture_output=True, text=True)
    assert (done.returncode, "--format html" in done.stderr) == (2, True)
