"""The rules about donations, shardings, layout rules and forks, on plain records."""

import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rules.records import CUT, FIT, LAYER, at, outcome, raised, report_on

from tpuready.records.observations import Gap, NotTaken
from tpuready.records.runtime import DonatedTwice, Donation, LayoutRule, Layouts, ReadAfterDonation, UsedInFork
from tpuready.records.tensors import TensorInfo

DELETED = raised("RuntimeError", "Array has been deleted with shape=float32[4].")
READ = ReadAfterDonation((FIT,), Donation("step", (LAYER,), "state"), TensorInfo((4,), "float32"), "best", (at(12),))
SKIPPED = Gap("numerics", "step is too large to run", "skipped")
DEVICES = (
    "Received incompatible devices for jitted computation. Got argument x with device ids [1] on platform CPU and "
    f"argument y with device ids {list(range(64))} on platform CPU"
)
WEIGHTS = (("model/block_1/query/kernel", 2), ("model/block_1/query/bias", 1), ("model/head/kernel", 2))


def layouts(*patterns, rank=2, **fields):
    """One rule that matches, and then those that do not."""
    unused = (LayoutRule(pattern, rank, LAYER, used=False, **fields) for pattern in patterns)
    return Layouts((LayoutRule("embeddings", 2, at(8), used=True), *unused), WEIGHTS)


def test_an_array_that_is_donated_twice_is_named_in_both_places():
    [finding] = report_on(DonatedTwice("step", (FIT,), "state.ema", "state.params", both=True, more=5)).findings
    assert all(words in finding.message for words in ("state.ema and state.params", "twice", "5 more arrays"))


@pytest.mark.parametrize("before", [(), (CUT,), (SKIPPED,)])
def test_a_read_after_a_donation_has_both_lines_whether_or_not_the_step_ran(before):
    [finding] = report_on(*before, READ, DELETED).findings
    assert (finding.code, finding.location, finding.related[0].location) == ("donated-buffer", FIT, LAYER)


def test_a_read_proves_nothing_if_a_branch_that_was_not_reached_renews_the_variable():
    assert outcome(CUT, READ, DELETED, NotTaken(at(12), 12)) == ("inconclusive",)
    assert outcome(CUT, READ, DELETED, NotTaken(at(14), 15))[0] == "blocked"
    assert outcome(READ, DELETED, NotTaken(at(12), 12))[0] == "blocked"


def test_a_mismatch_quotes_both_sides_and_says_nothing_of_the_cpu():
    [finding] = report_on(raised("ValueError", DEVICES)).findings
    assert finding.code == "sharding-mismatch"
    assert "device ids [1] and argument y with device ids [0, 1, ..., 63]" in finding.related[0].message
    assert "CPU" not in finding.related[0].message


def test_a_mismatch_that_a_placeholder_may_have_caused_is_no_finding():
    assert outcome(SKIPPED, raised("ValueError", DEVICES))[0] == "blocked"
    failure = raised("ValueError", "Sharding passed to jit does not match the sharding on the respective arg.")
    assert outcome(SKIPPED, failure) == ("inconclusive",)
    assert outcome(SKIPPED, replace(failure, building=True)) == outcome(CUT, failure)
    assert outcome(CUT, failure) == ("blocked", ("error", "sharding-mismatch", 20))


@pytest.mark.parametrize(
    ("pattern", "severity"),
    [
        (".*querry/kernel", "warning"),
        (r"block_\d+/query/kernel", "warning"),
        ("model.block_1.Query.kernel", "warning"),
        (".*conv2d.*kernel", "note"),
    ],
)
def test_a_rule_is_a_warning_only_if_it_seems_meant_for_a_weight_without_one(pattern, severity):
    assert outcome(layouts(pattern)) == ("ready", (severity, "layout-unmatched", 9))


def test_the_nearest_paths_have_the_rules_rank():
    [finding] = report_on(layouts(".*querry/.*")).findings
    assert finding.message.endswith("are model/block_1/query/kernel, model/head/kernel")


def test_a_map_of_which_nothing_matches_is_suspect_even_if_a_library_made_it():
    partly = layouts("absent", by_user=False)
    assert outcome(partly) == ("ready",)
    assert outcome(replace(partly, rules=partly.rules[1:])) == ("suspect", ("warning", "layout-unmatched", 9))


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.integers(0, 20), st.integers(3, 12), st.sampled_from(["", "|absent"]))
def test_a_rule_for_part_of_a_path_is_offered_one_for_all_of_it(start, length, alternative):
    pattern = WEIGHTS[0][0][start : start + length] + alternative
    [finding] = report_on(layouts(pattern)).findings
    assert re.fullmatch(finding.help.split("'")[1], WEIGHTS[0][0])


def test_a_fork_is_reported_where_the_worker_uses_jax_or_else_where_it_is_made():
    assert outcome(UsedInFork(LAYER, (FIT,))) == ("blocked", ("error", "fork-after-start", 9))
    assert outcome(UsedInFork(None, (FIT,))) == ("blocked", ("error", "fork-after-start", 20))
