"""What a step computes, whatever runs it. The rehearsal decides by this whether its CPU can."""

from collections.abc import Iterator
from typing import NamedTuple

from tpuready.estimates import products, trips
from tpuready.estimates.graph import Graph
from tpuready.estimates.opcodes import PRODUCTS, VIEWS

UNKNOWN_TURNS = 32
"""What a loop is taken to cost if its data decide when it ends."""


class Count(NamedTuple):
    """One operation of a step."""

    runs: int
    product_flops: int = 0
    """Those of one run, if it is a product or a convolution."""
    elements: int = 0
    """The size of one run's result, if it is neither."""
    size_bytes: int = 0


def counts(graph: Graph, known: trips.Known, runs: int = 1) -> Iterator[Count]:
    """Yield the operations of a graph, of its loops, and of the costliest branch of each conditional."""
    for value in graph.values:
        if value.opcode in PRODUCTS:
            left, right = (each.array for each in value.operands[:2])
            product = products.of(value.instruction, left, right, value.array)
            yield Count(runs, product_flops=product.flops, size_bytes=value.array.bytes)
        elif value.opcode in VIEWS:
            yield Count(runs)
        elif value.opcode in ("parameter", "part"):
            yield Count(0, size_bytes=value.array.bytes)
        elif value.opcode == "while":
            turns = trips.count(value, known)
            repeats = runs * (UNKNOWN_TURNS if turns is None else turns)
            yield from counts(value.bodies[0], trips.inside(value, known), repeats)
        elif value.bodies:
            yield from max((list(counts(branch, {}, runs)) for branch in value.bodies), key=_weight)
        else:
            yield Count(runs, elements=value.array.elements, size_bytes=value.array.bytes)


def _weight(branch: list[Count]) -> int:
    return sum(each.runs * (each.product_flops + each.elements) for each in branch)
