"""The rehearsal and the estimates count the same FLOPs, whether they start from a jaxpr or from HLO."""

import jax
import jax.numpy as jnp
import pytest
from jax import lax

from tpuready.compiler.xla import passes
from tpuready.estimates import counting, graph, hlo, step
from tpuready.estimates.chips import CHIPS
from tpuready.rehearsal.frameworks.jax.tracing import equations
from tpuready.rehearsal.steps.cost import Cost

pytestmark = pytest.mark.slow
SQUARE = 2 * 16**3


def repeated(turns, body):
    return lambda x, w: lax.fori_loop(0, turns, lambda _, x: body(x, w), x)


def convolved(**options):
    return lambda x, w: lax.conv_general_dilated(x, w, (1, 1), ((1, 1), (1, 1)), **options)


def until_large(x, w):
    return lax.while_loop(lambda x: x.max() < 9, lambda x: x @ w, x)


def counted(function, shapes):
    """Return the FLOPs by the jaxpr, those by the HLO, and the HLO."""
    traced = jax.jit(function).trace(*(jax.ShapeDtypeStruct(shape, "float32") for shape in shapes))
    module = hlo.parse(passes.hlo_of(traced.lower(lowering_platforms=("tpu",)).as_text().encode()))
    by_jaxpr = equations.cost(list(equations.walk(traced.jaxpr.jaxpr)), held_bytes=0)
    by_hlo = Cost.of(list(counting.counts(graph.build(module), {})))
    return by_jaxpr.product_flops, by_hlo.product_flops, module


@pytest.mark.parametrize(
    ("function", "shapes", "flops"),
    [
        (jnp.matmul, [(3, 5, 7), (3, 7, 11)], 2 * 3 * 5 * 7 * 11),
        (repeated(2, jnp.matmul), [(16, 16)] * 2, 2 * SQUARE),
        (repeated(100, repeated(3, jnp.matmul)), [(16, 16)] * 2, 300 * SQUARE),
        (convolved(), [(2, 4, 8, 8), (6, 4, 3, 3)], 2 * (2 * 6 * 8 * 8) * (4 * 9)),
        (convolved(feature_group_count=2), [(2, 4, 8, 8), (6, 2, 3, 3)], 2 * (2 * 6 * 8 * 8) * (2 * 9)),
        (convolved(lhs_dilation=(2, 2)), [(2, 4, 8, 8), (6, 4, 3, 3)], 2 * (2 * 6 * 15 * 15) * (4 * 9 // 4)),
    ],
)
def test_all_agree_with_arithmetic_by_hand(function, shapes, flops):
    by_jaxpr, by_hlo, module = counted(function, shapes)
    _, timing = step.estimate(module, "v5e")
    assert by_jaxpr == by_hlo == round(timing.peak_seconds * CHIPS["v5e"].flops) == flops


def test_a_loop_that_its_data_end_has_the_same_assumed_length():
    by_jaxpr, by_hlo, _ = counted(until_large, [(16, 16)] * 2)
    assert by_jaxpr == by_hlo == counting.UNKNOWN_TURNS * SQUARE
