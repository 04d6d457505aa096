"""Whether a computation lets one row of a batch see another, as a contrastive loss or a mean over the batch does.

It is traced for a prime number of rows. An axis whose length is a multiple of that number holds the rows, so an
operation that drops such an axis, pairs two, or moves elements along one, mixes them. A wrong "yes" costs only time.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from tpuready.train.training.graph import Graph, Operation, Value

SIZES = (211, 223)


class Outline(NamedTuple):
    """A computation as traced for some number of rows, with the layers that `real_rows` adapts left out."""

    graph: Graph
    sees_padding: bool
    """A metric or a BatchNormalization sums over the cores rightly, but cannot be told which rows are real."""


class Mixing(NamedTuple):
    """What a computation needs to give the result of one core without padding."""

    needs_all_rows: bool
    needs_real_rows: bool


def mixing_of(outline: Callable[[int], Outline]) -> Mixing:
    """Find out from traces for two numbers of rows; an axis of another kind can look like the rows in one."""
    try:
        first, second = map(outline, SIZES)
    except Exception:  # It takes the rows in pairs or groups. Any other fault shows when the step itself is traced.
        return Mixing(True, True)
    mixes = all(map(mixes_rows, (first.graph, second.graph), SIZES)) or _numbers(first.graph) != _numbers(second.graph)
    return Mixing(mixes, mixes or first.sees_padding)


def mixes_rows(graph: Graph, size: int) -> bool:
    """Say whether a row's result depends on another row or on its own place, in a trace for `size` rows."""
    return any(_mixes(operation, size) for operation in graph.walk())


def _mixes(operation: Operation, size: int) -> bool:
    def row_axes(value: Value) -> list[int]:
        return [axis for axis, length in enumerate(value.shape or ()) if length and length % size == 0]

    if any(length and length % size == 0 for length in operation.along):
        return True
    if any(length and length % size**2 == 0 for value in operation.outputs for length in value.shape or ()):
        return True
    if any(len(row_axes(value)) > 1 for value in operation.outputs):
        return True
    with_rows = [value for value in operation.inputs if row_axes(value)]
    for value in with_rows:
        if value.constant is not None and (value.constant != value.constant.take([0], row_axes(value)[0])).any():
            return True
    if not with_rows or any(row_axes(value) for body in operation.bodies for value in body.inputs):
        return False
    tensors = [value for value in operation.outputs if value.shape is not None]
    if not all(map(row_axes, tensors)):
        return True
    return operation.name.lower() == "reshape" and _shuffles(with_rows[0], operation.outputs[0], size)


def _shuffles(before: Value, after: Value, size: int) -> bool:
    """Say whether a reshape fills each row with elements of several, as (rows, width) to (width, rows) does."""
    shapes = [value.shape or () for value in (before, after)]
    leading = {math.prod(length or 1 for length in shape[: shape.index(size)]) for shape in shapes if size in shape}
    return len(leading) > 1


def _numbers(graph: Graph) -> list[str]:
    """Return the fixed numbers that are computed with, which show any use of the batch's size as a number."""
    found = [constant.ravel()[:1] for constant in graph.constants()]
    return [str(number) for number in found if not (graph.has_shape_tensors and number.dtype.kind == "i")]
