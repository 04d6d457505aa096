"""Whether a computation lets one row of a batch see another, as a contrastive loss or a mean over the batch does.

It is traced for a prime number of rows. An axis whose length is a multiple of that number holds the rows, so an
operation that drops such an axis, pairs two, or moves elements along one, mixes them. A wrong "yes" costs only time.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from tpuready.train.training.graph import Graph, Operation, Value

SIZES = (211, 223)
_LINEAR = ("Mean", "Sum", "AddV2", "Sub", "Neg", "Cast")  # TensorFlow's; on JAX every core sees all rows anyway


class Outline(NamedTuple):
    """A computation as traced for some number of rows, with the layers that `real_rows` adapts left out."""

    graph: Graph
    added: int
    """How many of its first outputs come from `add_loss`."""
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
    found = _mixing_operations(first.graph, SIZES[0]) if _mixing_operations(second.graph, SIZES[1]) else []
    if _numbers(first.graph) != _numbers(second.graph) or not _are_averaged_penalties(found, first):
        return Mixing(True, True)
    return Mixing(False, bool(found) or first.sees_padding)


def _mixing_operations(graph: Graph, size: int) -> list[Operation]:
    """Return those through which a row's result depends on another row or on its own place, among `size` rows."""
    return [operation for operation in graph.walk() if _mixes(operation, size)]


def _are_averaged_penalties(found: list[Operation], outline: Outline) -> bool:
    """Say whether these are means that lead linearly to `add_loss` and nowhere else, so that cores may average them."""
    graph, means = outline.graph, set[Value]()
    for operation in graph.operations:
        taken = [value in means for value in operation.inputs]
        is_linear = operation.name in _LINEAR or (operation.name == "Mul" and sum(taken) == 1)
        if any(taken) and not (is_linear or (operation.name == "RealDiv" and not taken[1])):
            return False
        if any(taken) or operation in found:
            means.update(operation.outputs)
    are_means = all(operation.name == "Mean" and operation.outputs[0] in means for operation in found)
    has_rows = any(length and length % SIZES[0] == 0 for value in means for length in value.shape or ())
    return are_means and not has_rows and means.isdisjoint(graph.outputs[outline.added :])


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
