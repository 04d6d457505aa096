"""A step's largest results on one core, for libtpu, which does not say what takes the memory."""

import math
from dataclasses import replace
from typing import Any

from tpuready.records.observations import Operation
from tpuready.records.tensors import TensorInfo
from tpuready.rehearsal.frameworks.jax.tracing import equations
from tpuready.rehearsal.frameworks.jax.tracing.arguments import Batch, Invocation
from tpuready.rehearsal.frameworks.jax.tracing.equations import Equation
from tpuready.rehearsal.frameworks.jax.tracing.sites import Sites
from tpuready.rehearsal.steps import cost

_MOST_CANDIDATES = 200


def results(sites: Sites, call: Invocation, every: list[Equation], batch: Batch) -> tuple[Operation, ...]:
    """Only the compiler knows how results are split, so each is taken to be split as the inputs are."""
    local = {aval.shape: shape for aval, shape in zip(call.avals, call.local_shapes, strict=True)}
    rows = share = 0
    if batch.positions and not batch.mapped:
        first = batch.positions[0]
        rows, share = call.avals[first].shape[batch.axis], call.local_shapes[first][batch.axis]
    candidates = []
    for equation in every:
        if equation.kind == "broadcast_in_dim" or (equation.kind != "scan" and equations.inner(equation.eqn)):
            continue
        for aval in equation.results:
            shape = tuple(aval.shape)
            if equation.copies == 1:  # inside `shard_map`, shapes are one core's already
                shape = local[shape] if shape in local else _with_share(shape, rows, share)
            candidates.append((math.prod(shape) * aval.dtype.itemsize, TensorInfo(shape, aval.dtype.name), equation))
    candidates.sort(key=lambda entry: (-entry[0], not equations.is_weighty(entry[2])))
    found = (
        replace(sites.operation(equation), info=info, size_bytes=size)
        for size, info, equation in candidates[:_MOST_CANDIDATES]
        if size * 100 > candidates[0][0]
    )
    return cost.largest(each for each in found if each.location)


def _with_share(shape: tuple[Any, ...], rows: int, share: int) -> tuple[Any, ...]:
    """Cut the axis that has the batch's rows, or else a first axis that is a multiple of them, to one core's share."""
    if not rows or not shape or (rows not in shape and shape[0] % rows):
        return shape
    axis = shape.index(rows) if rows in shape else 0
    return (*shape[:axis], shape[axis] * share // rows, *shape[axis + 1 :])
