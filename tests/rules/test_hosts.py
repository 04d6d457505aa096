"""Comparing two hosts, and the start of the back end, on plain records."""

import itertools
import random
from dataclasses import replace

import pytest
from rules.records import MADE_UP, STEP, at, outcome, raised, report_on

from tpuready.records import tpus
from tpuready.records.hosts import Collective, CollectiveTrace, Loop, OtherHost, OwnRows, SharedValue, Statement, Turn
from tpuready.records.start_up import TooLate

READY = ("ready",)
TRAIN, SAVE = Collective("step", "step", (at(11),)), Collective("checkpoint", "save", (at(13),))
GATHER = Collective("collective", "process_allgather", (at(8),))


def diverges(line):
    return "blocked", ("error", "hosts-diverge", line)


def loop(length, *events, extra=None, line=10, **fields):
    """A loop as it is cut: its first three turns, those in `extra`, which have more events, and its last."""
    extra = extra or {}
    numbers = sorted({*range(min(3, length)), *extra, length - 1})
    turns = tuple(Turn(number, (*events, *extra.get(number, ()))) for number in numbers)
    skipped = tuple((a + 1, b) for a, b in itertools.pairwise(numbers) if b > a + 1)
    return Loop(at(line), tuple(turn for turn in turns if turn.events), length, skipped=skipped, **fields)


def compared(first, other, *seen, failed=False, **fields):
    own, theirs = Statement(at(1), tuple(first)), Statement(at(1), tuple(other), failed)
    return outcome(*seen, CollectiveTrace(0, (own,)), OtherHost(CollectiveTrace(3, (theirs,)), **fields), tpu="v5e-16")


def test_a_call_of_one_host_is_reported_at_its_own_line_whichever_host_makes_it():
    later = replace(SAVE, stack=(at(30),))
    assert compared([SAVE, later], [later]) == compared([later], [SAVE, later]) == diverges(13)


def test_the_same_calls_may_come_from_different_lines_but_not_in_another_order():
    assert compared([GATHER, SAVE], [replace(GATHER, stack=(at(9),)), SAVE]) == READY
    assert compared([GATHER, SAVE], [SAVE, GATHER])[0] == "blocked"


def test_only_turns_that_both_hosts_ran_are_compared():
    saving = loop(100, TRAIN, extra={50: [SAVE]})
    assert compared([saving], [loop(100, TRAIN)]) == READY
    assert compared([saving], [loop(100, TRAIN, extra={50: []})]) == diverges(13)


def test_loops_must_be_equally_long_if_the_shorter_one_is_known_to_end():
    assert compared([loop(101, TRAIN)], [loop(100, TRAIN)]) == diverges(11)
    assert compared([loop(101, TRAIN, ended=False)], [loop(100, TRAIN)]) == diverges(11)
    assert compared([loop(101, TRAIN)], [loop(100, TRAIN, ended=False)]) == READY


def test_a_last_turn_that_drops_its_batch_does_not_count():
    longer = loop(100, TRAIN)
    assert compared([replace(longer, reached=101)], [longer]) == READY


def test_uneven_shards_are_legal_where_they_are_read_again_up_to_a_total_and_nothing_else_is_shared():
    def epochs(batches, *after):
        return [loop(2, loop(batches, TRAIN), *after, line=9, leaves_early=True)]

    assert compared(epochs(41), epochs(40)) == READY
    assert compared(epochs(41, SAVE), epochs(40, SAVE)) == diverges(11)


def test_hosts_that_fill_their_batches_in_different_turns_are_legal():
    first, other = loop(900, extra={7: [TRAIN], 9: []}), loop(950, extra={7: [], 9: [TRAIN]})
    assert compared([first], [other]) == READY


def test_counts_are_not_trusted_with_made_up_data_or_after_the_hosts_have_conferred():
    agreed = replace(GATHER, negotiates=True)
    assert compared([loop(31, TRAIN)], [loop(30, TRAIN)], MADE_UP) == READY
    assert compared([loop(31, TRAIN)], [], MADE_UP) == READY
    assert compared([GATHER, loop(31, TRAIN)], [agreed, loop(30, TRAIN)]) == READY
    assert compared([loop(31, TRAIN), SAVE], [loop(30, TRAIN)], MADE_UP) == diverges(13)


def test_nothing_is_concluded_from_what_a_host_did_not_get_to():
    missing = raised("FileNotFoundError", "vocabulary.txt")
    assert compared([GATHER, loop(50, TRAIN), SAVE], [GATHER, loop(2, TRAIN)], failed=True, raised=(missing,)) == READY


def test_equal_collective_traces_never_differ_and_one_more_call_always_does():
    for seed in range(200):
        rng = random.Random(seed)

        def events(depth, rng=rng):
            calls = rng.choices([TRAIN, GATHER], k=rng.randint(1, 3))
            inner = [loop(rng.choice([1, 3, 50]), *events(depth - 1), line=depth)] if depth else []
            return rng.sample([*calls, *inner], len(calls) + len(inner))

        both = events(rng.randint(0, 2))
        position = rng.randint(0, len(both))
        assert compared(both, both) == READY
        assert compared([*both[:position], SAVE, *both[position:]], both) == diverges(13), seed


def test_rows_are_duplicated_only_if_every_compared_batch_is_the_same_and_the_data_is_real():
    one, two = OwnRows(STEP, "a", (at(7),)), OwnRows(STEP, "b", (at(7),))
    assert compared([], [], one, two, rows=(one, two)) == ("suspect", ("warning", "duplicated-data", 7))
    assert compared([], [], one, two, rows=(one, one)) == READY
    assert compared([], [], MADE_UP, one, rows=(one,)) == READY


def test_a_value_for_all_hosts_must_be_the_same_on_them():
    one, two = SharedValue((at(7),), "a"), SharedValue((at(7),), "b")
    assert (compared([], [], one, values=(one,)), compared([], [], one, values=(two,))) == (READY, diverges(7))


def test_a_late_start_names_both_lines_and_is_harmless_on_one_host_if_it_is_caught():
    late = TooLate("call", "jax.distributed.initialize()", (at(20),), (at(4),))
    error = raised("RuntimeError", "jax.distributed.initialize() must be called before any JAX calls")
    [finding] = report_on(late, error).findings
    assert (finding.code, finding.severity, finding.related[0].location) == ("start-up-order", "error", at(4))
    assert outcome(late) == READY
    assert outcome(late, tpu="v5e-16")[1:] == (("warning", "start-up-order", 20),)


@pytest.mark.parametrize("tpu", tpus.TPUS.values(), ids=tpus.TPUS)
def test_numbering_by_host_fills_the_grid_and_gives_each_host_a_square(tpu):
    places = [tpu.coordinates_by_host(core) for core in range(tpu.cores)]
    assert sorted(places) == sorted(map(tpu.coordinates, range(tpu.cores)))
    if tpu.hosts > 1:
        squares = [(x // 2, y // 2, z) for x, y, z, _ in places]
        assert all(square == squares[core - core % tpu.cores_per_host] for core, square in enumerate(squares))
