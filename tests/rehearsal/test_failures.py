"""The facts that are recorded about an exception."""

import ast
import threading

import pytest

from tpuready.program.outline import Outline
from tpuready.rehearsal import failures
from tpuready.rehearsal.frames import SourceFile
from tpuready.rehearsal.loops import instrument
from tpuready.rehearsal.loops.counts import StepCounts

LIBRARY = """
import threading
def refuse(*values, **options): raise ValueError('refused')
def wrapped(main, kind=Exception):
    try: main()
    except kind: raise SystemExit(1)
class UsageError(Exception): pass
class Saver:
    def start(self):
        def work():
            try: refuse()
            except ValueError as error: self.error = error
        self.thread = threading.Thread(target=work)
        self.thread.start()
    def wait(self):
        self.thread.join()
        raise self.error
"""


@pytest.fixture
def run(new_session, monkeypatch):
    """Return the session of a program that fails, and its exception."""

    def run(source):
        session, tree, library = new_session(), ast.parse(source), {"__name__": "library"}
        monkeypatch.setattr(threading.Thread, "start", threading.Thread.start)
        failures.install(session)
        exec(compile(LIBRARY, "library.py", "exec"), library)
        session.code.sources["train.py"] = SourceFile("train.py", None, Outline(tree))
        code = compile(instrument.users_own(session, tree, "train.py", None), "train.py", "exec")
        with pytest.raises((Exception, SystemExit)) as caught:
            exec(code, {**library, "__name__": "__main__", "step": session.part(StepCounts).stepped})
        return session, caught.value

    return run


@pytest.mark.parametrize(
    ("source", "facts"),
    [
        ("import math\nmath.sqr", {"holder": "module", "name": "sqr", "assigned": False, "origin": "user"}),
        ("Saver.stop", {"holder": "class"}),
        ("Saver().best", {"holder": "object", "assigned": False}),
        ("saver = Saver()\nif not saver: saver.best = 1\nsaver.best", {"holder": "object", "assigned": True}),
        ("best = 0.0\nbest.item()", {"holder": "value"}),
        ("None.shape", {"holder": "none"}),
        ("if not step: best = 1\nbest", {"name": "best", "assigned": True}),
        ("assert not step", {"stated": True, "origin": "user", "given_data": True}),
        ("1 / 0", {"stated": False}),
        ("refuse('3e-4', (1, 2), rate=None)", {"origin": "library", "stated": True, "given_data": False}),
        ("refuse(settings={'model': Saver()})", {"given_data": True}),
        ("for item in map(int, 'x'): step()", {"origin": "library"}),
        ("for item in 5: step()", {"origin": "library"}),
        ("open('no/such/file')", {"own_file": False}),
        ("step()\nopen('no/such/file')", {"own_file": True}),
        ("step()\nopen('/no/such/file')", {"own_file": False}),
    ],
)
def test_the_facts_of_a_failure(run, source, facts):
    raised = failures.describe(*run(source))
    assert {name: getattr(raised, name) for name in facts} == facts


def test_an_error_from_a_librarys_thread_is_laid_at_the_call_that_started_it(run):
    raised = failures.describe(*run("saver = Saver()\nsaver.start()\nsaver.wait()"))
    assert [place.line for place in raised.stack] == [3, 2]


@pytest.mark.parametrize(
    ("source", "line"),
    [
        ("def main():\n refuse()\nwrapped(main)", 2),
        ("def main():\n refuse()\ntry: main()\nexcept Exception: raise SystemExit(1)", 2),
        ("try: int('x')\nexcept ValueError: raise SystemExit('give a number')", None),
        ("def main():\n raise UsageError()\nwrapped(main)", None),
        ("import argparse\np = argparse.ArgumentParser()\np.add_argument('n', type=int)\np.parse_args(['x'])", None),
        ("def main():\n refuse()\ntry: main()\nexcept Exception: raise SystemExit(0)", None),
    ],
)
def test_an_error_that_a_wrapper_turns_into_an_exit_is_found_but_wrong_usage_is_not(run, source, line):
    raised = failures.behind_exit(*run(source))
    assert (raised and raised.stack[-1].line) == line
