"""A failure after a cut is the program's own only if nothing that the cut touched is part of it."""

import ast

import pytest

from tpuready.rehearsal import failures, instrument
from tpuready.rehearsal.frames import SourceFile
from tpuready.rehearsal.loops import Loops

TRAINING = """
import math, os
losses = []
folder = 'runs'
def note(): losses.append(1)
for i in range(1000):
    step()
    note()
    weights = i
"""
LIBRARY = """
def save(path, *values): raise ValueError(f'the path must be absolute, not {path}')
def refuse(*values): raise ValueError('axis names cannot be None')
def measure(name, values): raise ValueError(f'{name} has {len(values)} values')
def wrapped(main, kind=Exception):
    try: main()
    except kind: raise SystemExit(1)
class UsageError(Exception): pass
class Saver:
    def start(self, path, values): self.path = path
    def wait(self): save(self.path)
"""


@pytest.fixture
def run(new_session):
    """Return the session of a program that fails, and its exception."""

    def run(source):
        session, tree, library = new_session(), ast.parse(source), {}
        exec(compile(LIBRARY, "library.py", "exec"), library)
        session.code.sources["train.py"] = SourceFile("train.py", None, tree)
        code = compile(instrument.users_own(session, tree, "train.py", None), "train.py", "exec")
        with pytest.raises((Exception, SystemExit)) as caught:
            exec(code, {**library, "step": session.part(Loops).stepped})
        return session, caught.value

    return run


@pytest.mark.parametrize(
    "ending",
    [
        "refuse(None)",
        "axes = (None, 'model')\nrefuse(axes)",
        "math.sqrt(-1)",
        "save('final', weights)",
        "save(os.path.join(folder, 'final'), {'w': weights})",
        "def lay_out():\n refuse(folder)\nlay_out()",
    ],
)
def test_what_the_cut_did_not_touch_is_the_programs_own(run, ending):
    assert failures.describe(*run(TRAINING + ending)).independent


@pytest.mark.parametrize(
    "ending",
    [
        "refuse(weights)",
        "refuse(losses)",
        "count = len(losses)\nrest = count - 100\nmath.sqrt(rest)",
        "size = 1\nif len(losses) < 100: size = -1\nmath.sqrt(size)",
        "if len(losses) < 100:\n refuse()",
        "def count(): return len(losses)\nmath.sqrt(count() - 100)",
        "def root(n):\n math.sqrt(n)\nroot(len(losses) - 100)",
        "try: losses[500]\nexcept IndexError: refuse()",
        "names = os.listdir('.')\nrefuse(names)",
        "measure('loss', losses)",
        "save(f'final-{weights}')",
        "assert False",
    ],
)
def test_what_it_may_have_touched_is_not(run, ending):
    assert not failures.describe(*run(TRAINING + ending)).independent


def test_an_error_that_comes_late_is_laid_at_the_call_that_caused_it(run):
    source = TRAINING + "saver = Saver()\nsaver.start('final', weights)\nsaver.wait()"
    raised = failures.describe(*run(source))
    assert raised.independent and raised.stack[-1].line == len(source.splitlines()) - 1


def test_a_cut_inside_a_function_touches_what_the_function_returns_or_changes(run):
    source = "import math\nclass T:\n def go(self):\n  for i in range(99): step(); self.n = i\nt = T()\nt.go()\n"
    assert not failures.describe(*run(source + "math.sqrt(t.n - 100)")).independent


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
