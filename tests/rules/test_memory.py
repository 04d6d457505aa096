"""What an estimate of memory leads to, on plain records."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
from rules.records import FIT, LAYER, STEP, at, lowered, report_on

from tpuready.compiler.xla.backend import OpenXla
from tpuready.records import tpus
from tpuready.records.compiling import Answer
from tpuready.records.estimates import Estimate, Tensor
from tpuready.records.evidence import WaysOut
from tpuready.records.observations import Operation
from tpuready.report.data import to_json

GIB = 2**30
OPERATIONS = (Operation("MatMul", LAYER, "Dense", names=("op1", "op2")), Operation("mul", at(12), names=("op3",)))
TENSORS = (
    Tensor(("op3",), "dot", "f32", (3, 2**28), 3 * GIB, 0),
    Tensor(("op9", "op1"), "dot", "bf16", (4, 2**28), 2 * GIB, GIB),
    Tensor(("op2",), "dot", "bf16", (4, 2**28), 2 * GIB, GIB),
)


def report_for(arguments=1, outputs=0, temporaries=0, padding=0, recomputable=0, step=STEP, advice=None):
    """Judge a step on a v5e, whose cores have 15.75 GiB. Sizes are in GiB."""
    sizes = [int(size * GIB) for size in (arguments, outputs, 0, temporaries, 0, padding, recomputable)]
    worker = SimpleNamespace(ask=lambda request: Answer("compiled", estimate=Estimate(*sizes, TENSORS)))
    seen = lowered(step, operations=OPERATIONS, input_bytes=GIB // 4)
    answer = OpenXla("1").judge(seen.module, tpus.find("v5e-8"), False, worker)
    return report_on(step=seen, answer=answer, ways_out={0: advice} if advice else None)


@pytest.mark.parametrize(
    ("sizes", "verdict", "finding"),
    [
        ({"temporaries": 11}, "ready", None),
        ({"temporaries": 12}, "inconclusive", ("warning", "near-memory-limit")),
        ({"temporaries": 30, "recomputable": 15}, "inconclusive", ("warning", "near-memory-limit")),
        ({"temporaries": 30, "recomputable": 10}, "suspect", ("warning", "out-of-memory")),
        ({"temporaries": 40, "recomputable": 39}, "suspect", ("warning", "out-of-memory")),
        ({"temporaries": 2, "padding": 60}, "inconclusive", ("warning", "near-memory-limit")),
        ({"arguments": 15}, "inconclusive", ("warning", "near-memory-limit")),
        ({"arguments": 8, "outputs": 8}, "blocked", ("error", "out-of-memory")),
    ],
)
def test_only_arithmetic_makes_an_error_and_only_a_wide_margin_makes_ready(sizes, verdict, finding):
    report = report_for(**sizes)
    assert report.verdict == verdict
    assert [(each.severity, each.code) for each in report.findings] == ([finding] if finding else [])
    assert report.steps[0].compiled == (verdict != "blocked")


def test_the_finding_is_at_the_line_whose_tensors_take_most_and_names_the_ways_out():
    (finding,) = report_for(temporaries=30, advice=WaysOut(2, "v6e-8")).findings
    assert finding.location == LAYER
    assert finding.related[0].message == "Dense: 2 x bfloat16 (4, 268435456), 4.00 GiB of which 50% is padding"
    assert "an estimated 31.00 GiB" in finding.message and "21.88 GiB to 38.50 GiB" in finding.message
    assert "global batch of 16" in finding.help and "v6e-8" in finding.help


def test_where_padding_alone_is_too_much_both_sizes_are_shown():
    (finding,) = report_for(temporaries=2, padding=60).findings
    assert "63.00 GiB" in finding.message and "3.00 GiB without padding" in finding.message


def test_state_that_is_too_large_is_reported_at_the_call_with_advice_that_suits_it():
    (finding,) = report_for(arguments=9, outputs=9, step=replace(STEP, framework="JAX")).findings
    assert finding.location == FIT and "18.00 GiB" in finding.message
    assert "donate_argnums" in finding.help and "shard them" in finding.help


def test_the_parts_add_up_to_the_estimate_which_lies_in_its_range():
    (step,) = to_json(report_for(arguments=2, outputs=1, temporaries=4, padding=1))["steps"]
    assert sum(step["memory_parts"].values()) == step["memory_bytes"] == 8 * GIB
    assert (step["memory_parts"]["input_bytes"], step["temporary_bytes"]) == (GIB // 4, 5 * GIB)
    low, high = step["memory_range_bytes"]
    assert 3 * GIB < low < step["memory_bytes"] < high
    assert [tensor["line"] for tensor in step["largest_tensors"]] == [LAYER.line, 12]
