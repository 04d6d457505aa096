"""The parent's handle on the child, with a plain Python process in the rehearsal's place."""

import contextlib
import subprocess
import sys
import time

import pytest

from tpuready.checking.child import Child, describe_end, environment
from tpuready.program import from_cells
from tpuready.records import tpus
from tpuready.records.observations import Ended, Gap
from tpuready.rehearsal.job import Job

END = """print('{"@": "Ended"}', flush=True)"""


@contextlib.contextmanager
def child_running(code, echo=None):
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", code], stdin=pipe, stdout=pipe, stderr=pipe) as process:
        try:
            yield Child(process, echo)
        finally:
            process.kill()


def received(child):
    return list(iter(lambda: child.receive(time.monotonic() + 60), None))


@pytest.mark.parametrize("line", ['{"@": "Unknown"}', '{"@": "Gap", "code": {"a": 1}}', "null", "noise"])
def test_a_record_that_cannot_be_read_is_tpureadys_own_fault(line):
    with child_running(f"print({line!r}, flush=True); input()") as child:
        gap, end = received(child)
    assert (type(gap), gap.code, gap.fatal, end) == (Gap, "internal", True, Ended())


def test_a_record_that_death_cut_off_is_not():
    with child_running("""print('{"@": "Ga', end=''); exit(5)""") as child:
        assert (received(child), child.death()) == ([], "ended abruptly with exit code 5")


def test_a_record_that_cannot_be_sent_is_tpureadys_own_fault():
    code = """
from tpuready.records.observations import Gap
from tpuready.rehearsal.channel import Channel
channel = Channel()
channel.job()
channel.emit(Gap("cut", {"a set"}))
"""
    with child_running(code) as child:
        child.send(Job(from_cells("notebook", ["pass"]), tpus.find("v5e-8")))
        gap, end = received(child)
    assert (gap.code, gap.fatal, "could not send" in gap.message, end) == ("internal", True, True, Ended())


def test_the_program_goes_on_when_its_output_cannot_be_shown():
    def echo(line):
        raise BrokenPipeError

    with child_running(f"import sys; print(('x' * 99 + '\\n') * 5000, file=sys.stderr); {END}", echo) as child:
        assert received(child) == [Ended()]


@pytest.mark.parametrize(
    ("status", "says"), [(0xC0000005, "access violation"), (0xC0000017, "memory runs out"), (-50, "signal 50")]
)
def test_a_crash_is_named(status, says):
    assert says in describe_end(status)


@pytest.mark.parametrize(("tpu", "value"), [("kaggle", "1"), ("v5e-8", None)])
def test_kaggle_marks_its_tpu_machines(tpu, value, monkeypatch):
    monkeypatch.delenv("ISTPUVM", raising=False)
    assert environment(Job(from_cells("notebook", ["pass"]), tpus.find(tpu))).get("ISTPUVM") == value
