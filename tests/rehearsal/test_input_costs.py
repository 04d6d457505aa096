"""The CPU time of an input pipeline, on clocks that the test moves."""

import time

import pytest

from tpuready.records.location import Location
from tpuready.rehearsal.loops.counts import StepCounts
from tpuready.rehearsal.loops.input_costs import InputCosts


@pytest.fixture
def measured(new_session, monkeypatch):
    """Return the seconds for each batch of a pipeline that takes 100 s for its first batch and 1 s for each other."""
    clocks = {"own": 0, "others": 0}
    monkeypatch.setattr(time, "thread_time", lambda: clocks["own"])
    monkeypatch.setattr(time, "process_time", lambda: clocks["own"] + clocks["others"])

    def batches():
        for number in range(10):
            clocks["own"] += 1 if number else 100
            yield number

    def measure(taken, between=0, prefetching=0, steps=False):
        session = new_session()
        for number in session.part(InputCosts).measured(batches(), Location("train.py", 1), tuple):
            if number == taken:
                break
            clocks["own"] += between
            clocks["others"] += prefetching
            if steps:
                session.part(StepCounts).stepped()
        for work in session.hooks.program_ended:
            work()
        (read,) = session.seen
        return read.cpu_seconds / read.batches

    return measure


def test_the_first_batch_counts_only_if_the_data_was_read_to_its_end(measured):
    assert (measured(5), measured(None)) == (1, 10.9)


def test_threads_that_prefetch_count_but_neither_the_rehearsals_own_work_nor_a_step(measured):
    assert measured(5, between=7, prefetching=2) == 3
    assert measured(5, between=7, prefetching=2, steps=True) == 1
