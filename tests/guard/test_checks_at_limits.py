"""Whole checks that reach a limit of this machine: each is inconclusive, and names the user's line."""

import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tpuready
from tpuready.compiler.process import Worker
from tpuready.guard import launch
from tpuready.guard.limits import memory

linux_only = pytest.mark.only_on("linux", reason="needs Linux")
# Each program takes a bounded amount, so that a watch that fails harms nothing.
GREEDY = """
import time
def load():
    return b"x" * (600 << 20), time.sleep(60)
def main():
    small = 1
    return load()
main()
"""
WORKERS = """
import multiprocessing, time
def hold(_):
    return b"x" * (150 << 20), time.sleep(60)
if __name__ == "__main__":
    multiprocessing.get_context("spawn").Pool(3).map(hold, range(3), chunksize=1)
"""


@pytest.fixture(autouse=True)
def in_project(world, monkeypatch):
    monkeypatch.chdir(world.project)
    monkeypatch.setenv("TPUREADY_CACHE", str(world.home / "cache"))


def stop_of(source, **options):
    Path("train.py").write_text(source)
    report = tpuready.check("train.py", timeout=50, **options)
    assert (report.verdict, report.findings) == ("inconclusive", ())
    (gap,) = [each for each in report.unchecked if each.fatal and each.code != "compiler"]
    return gap.code, gap.message


@pytest.mark.parametrize(("source", "line"), [(GREEDY, 4), (WORKERS, 6)], ids=["alone", "workers"])
def test_the_memory_limit_covers_all_processes(world, family, source, line):
    code, message = stop_of(source, max_memory="400M")
    assert code == "memory-limit" and "400.00 MiB" in message
    assert f"at train.py:{line};" in message or os.name == "nt"
    assert os.listdir(world.temporary) == []


def test_the_default_is_most_of_what_is_free(monkeypatch):
    monkeypatch.setattr(memory, "free_bytes", lambda: 500 << 20)
    assert "memory limit of 400.00 MiB" in stop_of(GREEDY)[1]


@linux_only
def test_shared_memory_counts_once_and_the_callers_other_processes_not_at_all():
    source = """
import multiprocessing, time
data = b"x" * (150 << 20)
multiprocessing.get_context("fork").Pool(4).map(time.sleep, [0.6] * 4)
"""
    command = [sys.executable, "-c", "data = b'x' * (400 << 20); print(flush=True); input()"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        assert stop_of(source, max_memory=400 << 20)[0] == "no-step"
        other.communicate(b"\n")


@pytest.mark.slow
def test_the_compiler_counts_too(monkeypatch):
    greedy = "data = b'x' * (1500 << 20); input()"
    command, pipe = [sys.executable, "-c", greedy, "tpuready.compiler.worker"], subprocess.PIPE
    monkeypatch.setattr(Worker, "_spawn", lambda self: subprocess.Popen(command, stdin=pipe, stdout=pipe))
    source = "import jax\nw = jax.numpy.ones((8, 8, 8))\njax.pmap(jax.grad(lambda w: (w @ w).sum()))(w)\n"
    code, message = stop_of(source, max_memory="1200M")
    assert code == "memory-limit" and "the compiler was at work" in message and "train.py:3" in message


@pytest.mark.parametrize(
    "opening",
    ["open('log', 'wb')", pytest.param("tempfile.TemporaryFile()", marks=linux_only)],
    ids=["named", "nameless"],
)
def test_the_scratch_limit(world, family, opening):
    source = f"import os, tempfile\nfile = {opening}\nfor _ in range(30): file.write(os.urandom(1 << 20))\n"
    code, message = stop_of(source, max_scratch="20M")
    assert code == "scratch-limit" and "at train.py:3;" in message
    assert os.listdir(world.temporary) == []


def test_a_check_stops_before_it_fills_the_disk(monkeypatch):
    usage, free = shutil.disk_usage("."), iter([10 << 30])
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=next(free, 100 << 20)))
    assert stop_of("import time\ntime.sleep(60)")[0] == "disk-full"


@linux_only
@pytest.mark.parametrize(
    "writing", ["open('/dev/full', 'wb', 0).write(b'x')", "import h5py; h5py.File('/dev/full', 'w')"]
)
def test_a_full_disk_is_not_the_programs_fault(writing):
    assert "at train.py:2: the disk that takes the check's scratch files is full" in stop_of(f"\n{writing}")[1]


def test_a_disk_too_full_for_the_guard_is_no_usage_error(monkeypatch):
    def full():
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(launch, "Scratch", full)
    assert stop_of("pass")[0] == "disk-full"
