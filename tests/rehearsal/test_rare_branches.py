"""A long loop visits the turns at which its rare branches are first taken, with the values of the real run."""

import ast

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tpuready.rehearsal import instrument
from tpuready.rehearsal.frames import SourceFile
from tpuready.rehearsal.loops.runtime import Loops

reusing = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.fixture
def compare(new_session):
    """Run a program for real and in a rehearsal. Return what each passed to `rare`, and the rehearsal's steps."""

    def run(source):
        real, rehearsed, session, tree = [], [], new_session(), ast.parse(source)
        exec(source, {"step": lambda: None, "rare": lambda *values: real.append(values)})
        session.code.sources["train.py"] = SourceFile("train.py", None, tree)
        code = compile(instrument.users_own(session, tree, "train.py", None), "train.py", "exec")
        loops = session.part(Loops)
        exec(code, {"step": loops.stepped, "rare": lambda *values: rehearsed.append(values)})
        return real, rehearsed, loops.steps

    return run


def first_of_each(calls):
    return {name: values for name, *values in reversed(calls)}


PROGRAMS = {
    "remainder": "for i in range(20_000):\n step()\n if i > 0 and i % 1000 == 0: rare('a', i)",
    "remainder first": "for i in range(20_000):\n step()\n if i % 1000 == 0 and i: rare('a', i)",
    "bare remainder": "for i in range(1, 9000):\n step()\n if not i % 700: rare('a', i)",
    "stride": "for i in range(3, 10**5, 7):\n step()\n if (i + 1) % 1000 == 0: rare('a', i)",
    "threshold": "for i in range(9000):\n step()\n if i >= 5e3: rare('a', i)\n elif i == 77: rare('b', i)",
    "both": "for i in range(9000):\n step()\n if i % 100 == 0 and i > 5050: rare('a', i)",
    "milestones": "for i in range(9000):\n step()\n if i in [4000, 60]: rare('a', i)",
    "inside a rare branch": "for i in range(1, 9000):\n step()\n if i % 100 == 0:\n  if i % 3000 == 0: rare('a', i)",
    "iterator": "for i, x in enumerate(iter(range(3000))):\n step()\n if i % 900 == 899: rare('a', i, x)",
    "break": "import itertools\nfor i in itertools.count(1):\n step()\n if i % 400 == 0: rare('a', i)\n"
    " if i >= 1000: break\nrare('end', i)",
    "while": "i = 0\nwhile i < 20_000:\n step()\n i += 1\n if i % 1000 == 0: rare('a', i)\nrare('end', i)",
    "test before count": "i = 1\nwhile True:\n if i % 500 == 0: rare('a', i)\n step()\n i += 1\n if i > 3000: break\n"
    "rare('end', i)",
    "attribute": """
class Trainer:
    count = 0
    def is_due(self): return self.count % 2500 == 0
    def train(self):
        step()
        self.count += 1
        if self.is_due(): rare('a', self.count)
trainer = Trainer()
for _ in range(20_000): trainer.train()
rare('end', trainer.count)
""",
    "epochs": """
total = 0
for epoch in range(50):
    for batch in range(130):
        step()
        total += 1
        if total % 2000 == 0: rare('a', epoch, batch, total)
    if (epoch + 1) % 20 == 0: rare('b', epoch, total)
""",
    "never": "for i in range(0, 9000, 2):\n step()\n if i % 1000 == 1 or i > 9000: rare('a', i)",
    "not before the break": "for i in range(9000):\n step()\n if i == 500: break\n if i == 800: rare('a', i)",
    "reset": "n = 0\nfor i in range(900):\n step()\n n += 1\n if n == 50: n = 0\n if n > 60: rare('a', n)",
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_each_branch_is_first_taken_as_in_the_real_run_and_in_few_steps(compare, name):
    real, rehearsed, steps = compare(PROGRAMS[name])
    assert first_of_each(rehearsed) == first_of_each(real)
    assert set(rehearsed) <= set(real)
    assert steps <= (60 if name == "epochs" else 12)


@reusing
@given(
    st.integers(-50, 50), st.integers(0, 3000), st.integers(1, 9), st.integers(1, 700), st.integers(0, 9), st.booleans()
)
def test_any_remainder_is_visited_first_where_it_first_holds(compare, start, length, stride, modulus, rest, counts):
    test = f" step()\n if i % {modulus} == {rest}: rare('a', i)\n"
    if counts:
        source = f"i = {start}\nwhile i < {start + length}:\n{test} i += {stride}"
    else:
        source = f"for i in range({start}, {start + length}, {stride}):\n{test}"
    real, rehearsed, _ = compare(source)
    assert rehearsed[:1] == real[:1] and set(rehearsed) <= set(real)


@pytest.mark.parametrize("items", ["range(5)", "iter(range(10))", "(fold for fold in 'abcdefg')"])
def test_a_short_loop_keeps_all_its_turns_and_the_long_loops_inside_it_do_not(compare, items):
    real, rehearsed, steps = compare(f"for fold in {items}:\n for i in range(1000): step()\n rare('score', fold)")
    assert rehearsed == real and steps == 4 * len(real)


@pytest.mark.parametrize("loop", ["for i in range(5000)", "while time.monotonic() < end"])
def test_intervals_on_the_clock_pass_in_a_long_loop_but_no_limit_on_the_whole_run_is_reached(compare, loop):
    source = f"""
import time
end = time.monotonic() + 0.2
start = saved = logged = time.time()
{loop}:
    step()
    now = time.time()
    if time.time() - logged > 30: logged = now; rare('log')
    if saved + 600 <= now: saved = now; rare('save', now - start < 700)
    if now - start > 36_000: rare('stop'); break
"""
    _, rehearsed, steps = compare(source)
    assert rehearsed == [("log",), ("save", True)] and steps == 4


SOURCES = {
    "generator": "def rows():\n at = 0\n while at < 900:\n  yield at\n  at += 3\n",
    "iterator": """
class rows:
    at = -3
    def __iter__(self): return self
    def __next__(self):
        self.at += 3
        if self.at >= 900: raise StopIteration
        return self.at
""",
}


@pytest.mark.parametrize("name", SOURCES)
def test_a_source_of_data_keeps_its_own_count(compare, name):
    loops = "for epoch in 'ab':\n for i, at in enumerate(rows()):\n  step()\n  if i == 99: rare(i, at)\n rare(i, at)"
    real, rehearsed, _ = compare(SOURCES[name] + loops)
    assert set(rehearsed) == set(real) and rehearsed[-1] == real[-1]


def test_a_place_that_another_method_resets_is_not_moved_past_the_data(compare):
    source = """
class Loader:
    at = 0
    def reset(self): self.at = 0
    def take(self):
        self.at += 1
        if self.at == 50: self.reset()
        return self.at
loader = Loader()
for i in range(5000):
    step()
    rare(loader.take() < 50)
"""
    assert set(compare(source)[1]) == {(True,)}


def test_a_loop_of_few_turns_may_end_before_an_interval(compare):
    source = "import time\nlast = time.time()\nfor i in range(20):\n step()\n if time.time() - last > 60: rare()"
    assert compare(source)[1] == []


def test_code_without_a_step_computes_what_it_did(compare):
    source = """
text, counts = '', {'n': 0}
for i in range(200):
    text += '%d' % i if i % 3 == 0 else 'x'
    if i in (3, 4) or text > '1' or 2.5 < i % 4.5: counts['n'] += i
rare(text, counts['n'])
"""
    real, rehearsed, _ = compare(source)
    assert rehearsed == real


def test_a_function_for_numba_is_left_as_it_is(new_session):
    source = "import numba as nb\n\n@nb.njit\ndef total(n):\n    for i in range(n):\n        n += i % 2 == 0"
    assert ast.unparse(instrument.users_own(new_session(), ast.parse(source), "train.py", None)) == source
