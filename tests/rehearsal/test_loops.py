import itertools

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tpuready.rehearsal import loops, sampling
from tpuready.rehearsal.frameworks.keras import abridging

reusing = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.fixture
def stepped(rehearse):
    """Return what `step` was called with, and the codes of the gaps."""

    def run(source, **names):
        calls = []
        _, seen = rehearse(source, step=lambda value=None: (calls.append(value), loops.stepped()), **names)
        return calls, {gap.code for gap in seen}

    return run


def test_a_range_runs_its_first_turns_and_its_last(stepped):
    assert stepped("for epoch in range(10**9): step(epoch)") == ([0, 1, 2, 10**9 - 1], {"cut"})


def test_a_while_loop_ends_and_the_code_after_it_runs(stepped):
    assert stepped("while True: step()\nstep('after')") == ([None] * 3 + ["after"], {"cut"})


def test_listed_settings_are_all_tried(stepped):
    assert stepped("for rate in [1, 2, 3, 4, 5, 6]: step(rate)") == ([1, 2, 3, 4, 5, 6], set())


def test_endless_data_ends_and_says_that_no_last_batch_was_seen(stepped):
    calls, gaps = stepped("for x in data: step(x)", data=itertools.repeat(np.ones(2)))
    assert (len(calls), gaps) == (4, {"cut", "last-batch"})


def test_a_generator_is_not_cut_for_the_steps_of_its_reader(stepped):
    source = "def data():\n    for i in range(50):\n        yield i\nfor i in data(): step(i)"
    assert stepped(source)[0] == [0, 1, 2, 49]


@reusing
@given(st.integers(0, 60), st.integers(0, 60))
def test_loops_without_a_step_compute_what_they_did(rehearse, count, stop):
    source = f"""
total = [i * j for i in range({count}) for j in range(3)]
for i in iter(total):
    if i > {stop}: break
    if i % 2: continue
    total[0] += i
else:
    total.append(-1)
while len(total) > {stop}: total.pop()
"""
    plain = {}
    exec(source, plain)
    names, seen = rehearse(source)
    assert (names["total"], seen) == (plain["total"], [])


@reusing
@given(st.integers(1, 300), st.integers(1, 16), st.data())
def test_the_last_batch_and_a_batch_with_nan_always_get_a_step(stepped, count, size, data):
    rows = np.full((count, 2), 0.5)
    rows[data.draw(st.integers(0, count - 1))] = np.nan
    batches = [rows[start : start + size] for start in range(0, count, size)]
    for kept in (
        stepped("for x in data: step(x)", data=iter(batches))[0],
        [batch for (batch,) in sampling.sample(([batch] for batch in batches), seconds=60).kept],
    ):
        assert kept[-1] is batches[-1]
        assert any(np.isnan(batch).any() for batch in kept)
        assert len(kept) <= 5


@given(st.integers(1, 300), st.integers(1, 64), st.data())
def test_the_rest_of_arrays_has_the_extreme_labels_and_the_last_batchs_length(count, size, data):
    labels = np.array(data.draw(st.lists(st.integers(-3, 50), min_size=count, max_size=count)))
    remarkable, last = abridging.rest_of_arrays(labels, max(size, 2), lambda function, array: function(array))
    assert {labels.min(), labels.max()} <= set(remarkable)
    assert len(last) == (count % max(size, 2) or max(size, 2))


@pytest.mark.parametrize(
    ("steps", "length", "restarts", "needed"),
    [
        (None, 10, "never", None),
        (5, 10, "when spent", 10),
        (3, 10, "when spent", 12),
        (10, 10, "when one epoch", 10),
        (5, 10, "when one epoch", 20),
        (3, 10, "every epoch", 3),
    ],
)
def test_batches_needed_in_a_row_over_four_epochs(steps, length, restarts, needed):
    assert abridging.batches_needed(abridging.Data(steps, length, restarts=restarts), 4) == needed
