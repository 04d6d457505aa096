from dataclasses import replace

import pytest
from rules.records import BATCH, FIT, LAYER, MADE_UP, STEP, at, outcome, report_on

from tpuready.records.observations import (
    DataRunsOut,
    KernelFailed,
    ManyShapes,
    NonFinite,
    Operation,
    OutOfRange,
    RetiredAddress,
    SameRandomness,
    Scaling,
    Split,
    TrainedOnHost,
    UnscopedVariable,
    UnscopedWritten,
    Unsharded,
)

FULL, TAIL = (4,) * 8, (1, 1, 1, 0, 0, 0, 0, 0)


def test_full_batches_are_no_finding():
    assert outcome(Split(STEP, FULL)) == ("ready",)


def test_a_short_last_batch_is_only_a_note():
    assert outcome(Split(STEP, FULL), Split(STEP, (2,) * 8)) == ("ready", ("note", "partial-batch", BATCH.line))


def test_a_short_last_batch_that_leaves_a_core_out_is_a_warning():
    assert outcome(Split(STEP, (2,) * 6 + (1, 0))) == ("ready", ("warning", "partial-batch", BATCH.line))


def test_empty_cores_are_a_warning_and_suspect_once_they_make_nan():
    empty = ("warning", "empty-replica-batch", BATCH.line)
    assert outcome(Split(STEP, TAIL)) == ("ready", empty)
    assert outcome(Split(STEP, TAIL), NonFinite(STEP, TAIL, variable="gamma")) == ("suspect", empty)


def test_a_last_batch_with_a_trace_of_its_own_is_not_taken_for_the_batch_size():
    full = replace(STEP, feed=None)
    short = replace(full, inputs=())
    (finding,) = report_on(Split(full, FULL), Split(short, TAIL), Split(short, TAIL)).findings
    assert finding.message.startswith("the last batch has 3 rows")


def test_a_batch_size_that_does_not_divide_gets_the_next_that_does():
    step = replace(STEP, feed=replace(STEP.feed, batch_size=30))
    (finding,) = report_on(Split(step, (4,) * 7 + (2,))).findings
    assert (finding.code, finding.location, finding.help[-2:]) == ("batch-not-divisible", BATCH, "32")


@pytest.mark.parametrize(
    "seen",
    [
        Split(STEP, TAIL),
        DataRunsOut((FIT,), 4, 100),
        ManyShapes(STEP, 30, 30),
        NonFinite(STEP, FULL, output="loss"),
        OutOfRange(STEP, "label", 1, 5, 5),
    ],
)
def test_made_up_data_raises_no_finding_on_counts_or_values(seen):
    assert len(outcome(seen)) == 2
    assert outcome(MADE_UP, seen) == ("ready",)


@pytest.mark.parametrize(
    ("distinct", "batches", "many"), [(2, 2, False), (5, 5, False), (8, 900, False), (8, 9, True), (40, 900, True)]
)
def test_a_few_buckets_are_not_recompilation(distinct, batches, many):
    assert (outcome(ManyShapes(STEP, distinct, batches)) != ("ready",)) == many


def test_data_that_runs_out_is_suspect_only_in_training():
    exhausted = ("warning", "data-exhausted", FIT.line)
    assert outcome(DataRunsOut((FIT,), 4, 100)) == ("suspect", exhausted)
    assert outcome(DataRunsOut((FIT,), 4, 100, trains=False)) == ("ready", exhausted)


def test_nan_is_suspect_unless_the_step_was_seen_to_mask_it():
    assert outcome(NonFinite(STEP, FULL, output="loss")) == ("suspect", ("warning", "non-finite", FIT.line))
    assert outcome(NonFinite(STEP, FULL, "input 1", "loss")) == ("suspect", ("warning", "non-finite", FIT.line))
    assert outcome(NonFinite(STEP, FULL, "input 1")) == ("ready", ("note", "non-finite", FIT.line))


def test_labels_from_one_are_one_finding_with_the_remedy():
    seen = [OutOfRange(STEP, "label", 1, 5, 5, LAYER), OutOfRange(STEP, "label", 2, 5, 5, LAYER)]
    (finding,) = report_on(*seen, NonFinite(STEP, FULL, output="loss")).findings
    assert (finding.code, finding.help) == ("label-out-of-range", "subtract 1 from the labels")


def test_a_cpu_kernels_failure_is_never_an_error():
    assert outcome(KernelFailed(STEP, FULL, "assertion failed: [x < 0]")) == ("ready", ("warning", "program-error", 20))
    assert outcome(KernelFailed(STEP, FULL, "The CPU supports only NHWC")) == ("ready",)


def test_shared_randomness_is_a_warning_that_fails_only_a_strict_check():
    report = report_on(SameRandomness(STEP, Operation("Random", LAYER, "Dropout")))
    assert [(each.code, each.location) for each in report.findings] == [("identical-randomness", LAYER)]
    assert (report.exit_code(), report.exit_code(strict=True)) == (0, 1)


@pytest.mark.parametrize(
    ("measured", "says"),
    [
        ({"ratio": 8.0}, "too large"),
        ({"ratio": 0.125, "divisors": (8.0,)}, "too small"),
        ({"ratio": 1.0, "sum_divisor": 4.0, "divisors": (4.0,)}, "too large"),
        ({"ratio": 1.0}, None),
        ({"ratio": 3.0}, None),
        ({"ratio": 8.0, "agreement": 0.2}, None),
        ({"ratio": 8.0, "one_core_divisors": (8.0,)}, None),
        ({"ratio": 0.125, "divisors": (8.0,), "pairwise": True}, None),
        ({"ratio": 1.0, "sum_divisor": 32.0, "divisors": (32.0,)}, None),
    ],
)
def test_only_a_ratio_near_the_core_count_is_wrong_scaling(measured, says):
    findings = report_on(Scaling(STEP, 4, location=LAYER, **{"agreement": 1.0, **measured})).findings
    assert [says in each.message for each in findings] == [True] * bool(says)


def test_training_that_misses_the_tpu_is_suspect():
    unscoped = UnscopedVariable("kernel", "model", (at(12), LAYER))
    assert outcome(TrainedOnHost((FIT,), True, unscoped)) == ("suspect", ("warning", "variable-outside-scope", 12))
    assert outcome(UnscopedWritten(STEP, unscoped)) == ("suspect", ("warning", "variable-outside-scope", 12))
    assert outcome(TrainedOnHost((FIT,), False)) == ("suspect", ("warning", "step-outside-strategy", FIT.line))
    assert outcome(Unsharded(STEP)) == ("ready", ("warning", "step-outside-strategy", FIT.line))


def test_a_retired_address_is_an_error_unless_a_fallback_hides_it():
    seen = RetiredAddress("no-name", "TPU_NAME", (at(2),))
    assert outcome(seen) == ("blocked", ("error", "tpu-address", 2))
    assert outcome(replace(seen, fallback=at(4))) == ("suspect", ("warning", "tpu-address", 2))


@pytest.mark.parametrize("platform", ["colab", "kaggle"])
def test_a_notebook_service_lacks_tensorflows_tpu_build_unless_the_program_installs_it(platform):
    assert outcome(tpu=platform) == ("blocked", ("error", "version-mismatch", 2))
    assert "2026" in report_on(tpu=platform).findings[0].message
    assert outcome(tpu=platform, source="!pip install tensorflow-tpu==2.20.0 libtpu==0.0.14") == ("ready",)


def test_a_program_that_sends_no_step_is_inconclusive():
    report = report_on(step=False)
    assert report.verdict == "inconclusive"
    assert report.reason in [item.message for item in report.unchecked]
