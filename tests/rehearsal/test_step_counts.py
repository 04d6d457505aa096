"""How often a step runs in the real run, although the rehearsal cuts its loops."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tpuready.rehearsal.loops import budgets
from tpuready.rehearsal.loops.counts import StepCounts


@pytest.fixture
def counted(new_session, rehearse):
    """Return the count of each step by its name. A loop's budget lasts for `turns` steps."""

    def run(source, turns=20):
        session = new_session()
        counts = session.part(StepCounts)

        def step(name="train"):
            counts.stepped(budgets.WORK // turns)
            counts.counts[counts.caller(name, (), None)] += 1

        rehearse(source, session, step=step)
        return {caller.name: counts.count_of(caller) for caller in counts.counts}

    return run


LOOPS = ("range({})", "list(range({}))", "enumerate(range({}))", "iter(range({}))")


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=60, derandomize=True, deadline=None)
@given(st.sampled_from(LOOPS), st.integers(1, 40), st.sampled_from(LOOPS), st.integers(1, 300))
def test_nested_loops_are_counted_as_if_they_had_run(counted, outer, epochs, inner, batches):
    source = f"for epoch in {outer.format(epochs)}:\n for batch in {inner.format(batches)}: step()\n step('test')"
    assert counted(source) == {"train": epochs * batches, "test": epochs}


@pytest.mark.parametrize(
    ("source", "count"),
    [
        ("for number in list(range(10**5)): step()", 10**5),
        ("for epoch in range(30):\n for number in iter(range(1500)): step()", 45_000),
        ("n = 0\nwhile n < 5000:\n step()\n n += 1", 5000),
        ("n = 9000\nwhile n >= 1:\n step()\n n -= 3", 3000),
        ("n = 0\nwhile True:\n step()\n n += 1\n if n > 7777: break", 7778),
        ("n = 0\nwhile n < 5000:\n for i in range(500): step(); n += 1", None),
        ("for n in range(10**9):\n step()\n if n == 7776: break", 7777),
        ("for n in range(10**9):\n step()\n if n == 4999: break", 5000),
        ("while True: step()", None),
        ("for number in iter(range(10**9)): step()", None),
    ],
)
def test_a_loop_that_is_not_followed_to_its_end_is_counted_only_if_its_length_is_known(counted, source, count):
    assert counted(source) == {"train": count}


def test_within_the_budget_every_step_is_counted_and_past_it_one_in_a_rare_branch_is_not(counted):
    source = "for n in range(1000):\n step()\n if n % 100 == 0: step('test')"
    assert counted(source, turns=5000) == {"train": 1000, "test": 10}
    assert counted(source) == {"train": 1000, "test": None}
    assert counted("n = 0\nwhile n < 900:\n step()\n n += 1", turns=1000) == {"train": 900}


def test_a_frameworks_own_loop_is_counted_by_its_plan(new_session):
    counts, plan = new_session().part(StepCounts), {}
    train, callback = counts.caller("train_step", (), None), counts.caller("predict_step", (), None)
    counts.counts[train] += 1
    with counts.planned((), plan):
        plan["train_step"] = 900
        counts.counts.update({train: 8, callback: 2})
    assert (counts.count_of(train), counts.count_of(callback)) == (901, None)
