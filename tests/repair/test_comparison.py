"""What two runs' records say of a repair."""

import numpy as np
import pytest
from repair.measurements import effects, original, repaired

from tpuready.records.failures import Raised
from tpuready.records.location import Location
from tpuready.records.observations import Operation, SameRandomness
from tpuready.records.trials import Mixing, NotTried, PythonValue
from tpuready.repair.comparison import Claim, Comparison, Run

LINE = Location("train.py", 7)
SPREADS = Claim(spreads=True, reductions={(): "mean"})
WHOLE = effects("whole", {(): 2.0})


def changes(after, before=WHOLE, claim=SPREADS, form="mean", more=(), **fields):
    return Comparison(original(before, more=more), repaired(after, forms={(): form}, **fields), claim).changes()


def on_cores(kind="whole", values=(1.0, 3.0) * 4, **fields):
    return effects(kind, *({(): value} for value in values), **fields)


def test_rounding_is_no_change():
    assert changes(on_cores(gradient=(1.00001, 2.0), change=(0.100001, 0.2))) == []


@pytest.mark.parametrize(
    ("after", "said"),
    [
        (on_cores(gradient=(8.0, 16.0)), "the gradients become 8 times as large"),
        (on_cores(gradient=(2.0, 1.0)), "the gradients differ"),
        (on_cores(gradient=(1.0, np.nan)), "the gradients become nan times as large"),
        (on_cores(change=(0.1, 0.3)), "the step leaves other values in the weights or in other variables"),
        (on_cores(values=[0.25] * 8), "the result of the step is not what one core gives for the whole batch"),
    ],
)
def test_each_kind_of_difference_is_named(after, said):
    assert changes(after) == [said]


def test_a_small_term_that_every_core_adds_shows_in_the_loss():
    before = effects("whole", {(): 2.0}, losses=(2.001,))
    assert changes(on_cores(losses=(2.001,)), before) == []
    assert changes(on_cores(losses=(2.008,)), before) == [
        "the cores' losses add up to 2.008, and the batch's was 2.001"
    ]


def test_an_update_from_a_gradient_of_rounding_alone_does_not_count():
    before = effects("whole", {(): 2.0}, gradient=(1e-9, 2.0), change=(0.001, 0.2))
    assert changes(on_cores(gradient=(-1e-9, 2.0), change=(-0.1, 0.2)), before) == []


def test_a_metric_is_compared_by_its_result():
    before = effects("whole", {(): 2.0}, metrics={"loss": 2.0})
    assert changes(on_cores(metrics={"loss": 2.0}), before) == []
    assert changes(on_cores(metrics={"loss": 0.25}), before) == ["the metric `loss` is 0.25, and was 2"]


def test_a_short_batch_is_compared_too():
    before = original(WHOLE, effects("short", {(): 2.0}))
    after = repaired(on_cores(), on_cores("short", gradient=(0.5, 1.0)), forms={(): "mean"})
    assert Comparison(before, after, SPREADS).changes() == [
        "the gradients become 0.5 times as large on a batch of 14 rows"
    ]


def test_the_trace_rules_out_what_the_trials_did_not_meet():
    [said] = changes(on_cores(), mixings=[Mixing("gradient", "Minimum", LINE)])
    assert said == "Minimum at train.py:7 works on each core's gradients before they are added up"


def test_what_an_author_does_on_each_core_is_not_the_repairs_doing():
    before = original(WHOLE, effects("repeated", {(): 2.0}))
    done = on_cores(gradient=(5.0, 1.0)), on_cores("repeated", [2.0] * 8)
    after = repaired(*done, forms={(): "mean"}, mixings=[Mixing("rows", "Sub", LINE, "BatchNormalization")])
    assert Comparison(before, after, Claim(reductions={(): "mean"})).changes() == []
    assert Comparison(before, after, SPREADS).changes()


def test_draws_that_all_cores_share_are_a_change():
    shared = SameRandomness(None, Operation("StatelessRandomUniformV2", LINE, "Dropout"))
    after = repaired(on_cores(), forms={(): "mean"}, more=[shared])
    assert Comparison(original(WHOLE), after, SPREADS).changes() == [
        "Dropout at train.py:7 draws the same random numbers on every core"
    ]


@pytest.mark.parametrize(
    "value", [PythonValue("read", location=LINE), PythonValue("drawn", "rng"), PythonValue("written", "n")]
)
def test_what_a_graph_would_freeze_is_a_change(value):
    [said] = changes(on_cores(), more=[value])
    assert "a graph" in said


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (Run([]), Run([])),
        (Run([Raised(("ValueError",), "", ())]), Run([])),
        (original(WHOLE, more=[Raised(("ValueError",), "", ())]), repaired(on_cores())),
        (original(WHOLE), repaired()),
        (original(WHOLE), repaired(on_cores(), more=[NotTried("it is too large")])),
        (original(effects("whole", {}, gradient=(np.nan, 1.0))), repaired(on_cores(gradient=(np.nan, 1.0)))),
    ],
)
def test_what_was_not_compared_is_not_safe(before, after):
    [said] = Comparison(before, after, SPREADS).changes()
    assert said.startswith("the results could not be compared")


def reduction(whole, part, form, each_core_had_all=False):
    kind = "whole" if each_core_had_all else "repeated"
    after = repaired(on_cores(kind, [part] * 8, each_core_had_all=each_core_had_all), forms={(): form})
    before = original(effects(kind, {(): whole}))
    chosen = Comparison(before, after, Claim(weights=False)).reductions()
    return None if Comparison(before, after, Claim(weights=False, reductions=chosen)).changes() else chosen[()]


@pytest.mark.parametrize(
    ("whole", "part", "form", "wanted"),
    [
        (2.0, 0.25, "scaled", "sum"),
        (2.0, 2.0, "mean", "mean"),
        (2.0, 2.0, "scaled", "mean"),
        (16, 2, "total", "sum"),
        (5, 5, "same", "first"),
        ([1.0, 2.0] * 8, [1.0, 2.0], "rows", "rows"),
        (0.0, 0.0, "mean", "mean"),
        (0.0, 0.0, "total", "sum"),
        (2.0, 2.0, "mixed", None),
        (2.0, 1.0, "scaled", None),
    ],
)
def test_a_reduction_is_chosen_by_what_gives_the_originals_value(whole, part, form, wanted):
    assert reduction(whole, part, form) == wanted


@pytest.mark.parametrize(
    ("part", "form", "wanted"),
    [(1.0, "mean", "mean"), (1.0, "total", "sum"), (0.125, "scaled", "sum"), (1.0, "scaled", None)],
)
def test_where_the_batch_grows_with_the_cores_an_average_stays_and_a_count_grows(part, form, wanted):
    assert reduction(1.0, part, form, each_core_had_all=True) == wanted


def test_keras_logs_the_first_cores_results():
    before = original(effects("repeated", {("loss",): 2.0}), step="train_step")
    for value, is_safe in ((2.0, True), (0.25, False)):
        after = repaired(effects("repeated", *[{("loss",): value}] * 8), forms={("loss",): "scaled"}, step="train_step")
        assert (Comparison(before, after, Claim()).changes() == []) == is_safe
