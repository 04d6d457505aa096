"""Without namespaces, Python subprocesses run inside the guard."""

import pytest

import tpuready
from tpuready.guard import refusals
from tpuready.guard.view.subprocesses import split_options


def test_python_subprocesses_share_the_view_and_leave_no_trace(world, kind):
    (world.project / "train.py").write_text(world.program("workers.py"))
    before = world.snapshot()
    code = "import os, runpy; runpy.run_path(os.path.abspath('train.py'), run_name='__main__')"
    assert world.run(code) == "original.........abcdef"
    assert world.snapshot() == before


def test_a_function_with_loops_and_branches_runs_in_joblibs_workers(world, kind, monkeypatch):
    monkeypatch.chdir(world.project)
    (world.project / "train.py").write_text("""
import joblib
def odd(count):
    for number in range(count):
        if number % 2:
            return number
assert joblib.Parallel(2)(joblib.delayed(odd)(count) for count in (1, 2)) == [None, 1]
""")
    report = tpuready.check("train.py", cache=False)
    assert (report.findings, [each.code for each in report.unchecked]) == ((), ["no-step"])


def test_a_subprocess_that_the_guard_stopped_is_not_the_programs_fault(world, fallback):
    start = "import subprocess, sys; subprocess.run([sys.executable, '-c', {!r}], check=True)"
    assert world.refusal(start.format("import _io; _io.FileIO('large.bin', 'w')")) == refusals.WRITE
    assert world.refusal(start.format("1 / 0")) == "None"


@pytest.mark.parametrize(
    ("words", "options", "task"),
    [
        ("", "", "-"),
        ("-u train.py -c 3", "-u", "train.py -c 3"),
        ("-Bmpip -V", "-B", "-m pip -V"),
        ("-X dev -Wignore -c pass -m", "-X dev -W ignore", "-c pass -m"),
        ("-I -- -odd.py", "-I", "-odd.py"),
        ("--version", "--version", "-"),
    ],
)
def test_pythons_own_options_are_told_from_the_task(words, options, task):
    assert split_options(words.split()) == (options.split(), task.split())
