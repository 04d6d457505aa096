"""Loops beside plain Python: the same within the budget, and a choice of their turns past it."""

import ast
import itertools
import pickle
import time

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tpuready.records.observations import Gap, NotCalled, NotTaken, Unreached
from tpuready.rehearsal.loops import budgets, instrument
from tpuready.rehearsal.loops.branches import Branches
from tpuready.rehearsal.loops.counts import StepCounts
from tpuready.rehearsal.loops.runtime import Loops

reusing = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
AT_ONCE = budgets.WORK * budgets.SECOND_REHEARSAL


@pytest.fixture
def stepped(rehearse, new_session):
    """Return what `step` was called with, and the codes of the gaps."""

    def run(source, work=AT_ONCE, session=None, **names):
        calls, session = [], session or new_session()

        def step(value=None):
            calls.append(value)
            session.part(StepCounts).stepped(work)

        rehearse(source, session, step=step, **names)
        session.part(Branches).report()
        return calls, {seen.code for seen in session.seen if isinstance(seen, Gap)}

    return run


HEADS = (
    "for i in range({n}):",
    "for i in iter(list(range({n}))):",
    "for i, _ in zip(itertools.count(), 'x' * {n}):",
    "i = -1\nwhile (i := i + 1) < min({n}, 999):",
    "for i in shared:",
)
LINES = (
    "step(i)",
    "if i % {k} == 0: kept.append(i)",
    "if i % {k} == 1: continue",
    "if i > {n} - {k}: break",
    "kept.append([j * i for j in range({k}) if step(j) or j])",
    "best = i if i % {k} else best",
    "while len(kept) > {k}: step(kept.pop())",
    "for j in shared:\n  step(j)\n  if j % {k} == 0: break",
)


@reusing
@given(
    st.sampled_from(HEADS),
    st.lists(st.sampled_from(LINES), min_size=1),
    st.integers(0, 60),
    st.integers(1, 14),
    st.booleans(),
)
def test_within_the_budget_a_program_does_what_it_does_in_plain_python(stepped, head, lines, n, k, has_else):
    loop = "\n ".join([head, *lines]).format(n=n, k=k) + "\nelse: step('else')" * has_else
    source = f"import itertools\ndef main():\n kept, best, shared = [], None, (x for x in range({n}))\n "
    source += loop.replace("\n", "\n ") + "\n step((kept, best, next(shared, None), sorted(locals())))\nmain()"
    plain = []
    exec(source, {"step": plain.append})
    assert stepped(source, work=1) == (plain, set())


def test_past_the_budget_a_range_stops_at_round_numbers_and_just_before_them(stepped):
    calls, gaps = stepped("for i in range(1, 3001): step(i)", work=budgets.WORK // 100)
    assert (calls, gaps) == ([*range(1, 102), 199, 200, 499, 500, 999, 1000, 1999, 2000, 3000], {"cut"})


def test_a_later_entry_into_a_loop_that_was_cut_has_only_its_first_turns_and_its_last(stepped):
    calls, _ = stepped("for fold in range(7):\n for i in range(15): step(i)")
    assert calls == [0, 1, 2, 9, 10, 14] + [0, 1, 2, 14] * 6


def test_a_rare_branch_and_a_second_rehearsal_enlarge_the_budget(stepped, new_session):
    def turns(test, **job):
        source = f"while True:\n step()\n if {test}: pass"
        return len(stepped(source, budgets.WORK // 20, new_session(**job))[0]) - 1

    assert (turns("step"), turns("not step")) == (20, 20 * budgets.RARE_BRANCHES)
    assert turns("step", is_second=True) == 22
    assert turns("step", runs_longer=True) == 20 * budgets.SECOND_REHEARSAL


def test_a_while_loop_ends_and_the_code_after_it_runs(stepped):
    assert stepped("while True: step()\nstep('after')") == ([None] * 3 + ["after"], {"cut"})


@pytest.mark.parametrize("items", ["range(5)", "iter(range(10))", "list(range(50))"])
def test_a_short_loop_and_listed_settings_keep_all_their_turns(stepped, items):
    assert stepped(f"for each in {items}: step(each)") == (list(eval(items)), set())


def test_endless_data_ends_and_says_that_no_last_batch_was_seen(stepped):
    calls, gaps = stepped("for x in data: step(x)", data=itertools.repeat(np.full(2, 0.5)))
    assert len(calls) < 25 and gaps == {"cut", "last-batch"}


def test_a_generator_is_not_cut_for_the_steps_of_its_reader(stepped):
    source = "def data():\n    for i in range(15):\n        yield i\nfor i in data(): step(i)"
    assert stepped(source)[0] == [0, 1, 2, 9, 10, 14]


def test_a_generator_that_runs_the_steps_is_not_read_on_for_ever(stepped):
    source = "def train():\n    while True:\n        yield step()\nfor loss in train(): pass"
    calls, gaps = stepped(source, budgets.WORK // 100)
    assert len(calls) < 300 and gaps == {"cut"}


@reusing
@given(st.integers(1, 300), st.integers(1, 16), st.data())
def test_the_last_batch_and_a_batch_with_nan_always_get_a_step(stepped, count, size, data):
    rows = np.full((count, 2), 0.5)
    rows[data.draw(st.integers(0, count - 1))] = np.nan
    batches = [rows[start : start + size] for start in range(0, count, size)]
    kept = stepped("for x in data: step(x)", data=iter(batches))[0]
    assert kept[-1] is batches[-1] and any(np.isnan(batch).any() for batch in kept)


def test_the_same_turns_run_on_a_busy_machine_and_only_very_slow_ones_meet_the_backstop(stepped, monkeypatch):
    clocks = {"wall": 0.0, "cpu": 0.0}
    monkeypatch.setattr(time, "monotonic", lambda: clocks["wall"])
    monkeypatch.setattr(time, "process_time", lambda: clocks["cpu"])

    def turns(wall, cpu):
        def wait():
            clocks.update(wall=clocks["wall"] + wall, cpu=clocks["cpu"] + cpu)

        return len(stepped("while True: step(wait())", budgets.WORK // 100, wait=wait)[0])

    assert turns(0.01, 0.01) == turns(0.2, 0.02) == 101
    assert turns(1, 1) < 15


def test_what_never_ran_is_reported_and_what_a_cut_loop_never_reached_as_well(stepped, new_session):
    source = """def unused():
    pass
if not step:
    print('before')
for i in range(99):
    best = step() if i >= 0 else 'never'
    if i == 77:
        print('left out')
"""
    stepped(source, session=(session := new_session()))
    lines = {
        kind: [seen.start.line for seen in session.seen if type(seen) is kind]
        for kind in (NotCalled, NotTaken, Unreached)
    }
    assert lines == {NotCalled: [2], NotTaken: [4, 8], Unreached: [6, 8]}


def test_a_function_that_is_sent_to_a_worker_runs_its_loops_whole(new_session):
    loops, branches = pickle.loads(pickle.dumps([new_session().part(kind) for kind in (Loops, Branches)]))
    assert list(loops.each(range(50), True, False, ())) == list(range(50))
    assert (next(loops.repeat(), "ended"), branches.took(0)) == (None, None)


def test_a_function_for_numba_is_left_as_it_is(new_session):
    source = "import numba as nb\n\n@nb.njit\ndef total(n):\n    for i in range(n):\n        n += i % 2 == 0"
    assert ast.unparse(instrument.users_own(new_session(), ast.parse(source), "train.py", None)) == source
