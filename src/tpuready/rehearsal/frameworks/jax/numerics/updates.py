"""Weights that have gradients and do not move.

A warm-up, the accumulation of gradients and frozen layers all leave weights as they are for a while or in part, so
each of them has to be ruled out.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax import numpy as jnp

from tpuready.records.numbers import Stalled
from tpuready.rehearsal.frameworks.jax.numerics import replay
from tpuready.rehearsal.frameworks.jax.numerics.replay import Edit, Replay
from tpuready.rehearsal.frameworks.jax.numerics.subject import Subject
from tpuready.rehearsal.frameworks.jax.tracing import dataflow
from tpuready.rehearsal.frameworks.jax.tracing.dataflow import Node

_LEAST_MOVING = 0.05
"""The share of a matrix of 16-bit weights that must change in a step. A wider type is stalled only if none does."""
_LEAST_GRADIENT = 1e-4
_HUGE_GRADIENT = 100
_LATER_STEPS = (10, 100, 1_000, 10_000, 100_000)
_MARKING = Edit(results=lambda x: jnp.where(abs(x) > _LEAST_GRADIENT, jnp.nan, x))
"""Makes NaN of every gradient that counts, and so of every weight that it reaches."""
_ENLARGING = Edit(results=lambda x: jnp.full_like(x, _HUGE_GRADIENT))


class Progress:
    """Follows the runs of one training step until its weights move."""

    def __init__(self, step: Subject) -> None:
        self.is_over = not step.weights or _skips_updates(step)
        self.stalled: Stalled | None = None
        """What holds so far. A later run may still disprove it."""
        self._runs = 0
        self._settings: dict[int, Any] = {}

    def measure(self, step: Subject, inputs: Sequence[Any], results: Sequence[Any]) -> None:
        self._runs += 1
        if _moves(step, inputs, results) or self._is_steered(step, inputs, results):
            self.is_over, self.stalled = True, None
        elif self._runs == 2:
            self.stalled = _proof(step, inputs, results)
            self.is_over = self.stalled is None

    def _is_steered(self, step: Subject, inputs: Sequence[Any], results: Sequence[Any]) -> bool:
        """Say whether the program changes a number between the calls, as it does for a schedule in Python."""
        expected, positions = self._settings, _settings(step)
        self._settings = {at: np.array(inputs[at]) for at in positions}
        for new, at in step.variant.carried.items():
            if at in positions and jax.dtypes.issubdtype(step.call.avals[at].dtype, np.integer):
                del self._settings[at]  # a count goes on in the calls that are not measured
            elif at in positions:
                self._settings[at] = np.array(results[new])
        return any(not np.array_equal(inputs[at], value) for at, value in expected.items())


def _settings(step: Subject) -> list[int]:
    """Return the single numbers that the optimizer reads, such as a learning rate or a count of steps."""
    flow, axes = step.trace.dataflow, int(step.variant.batch.mapped)
    read = dataflow.upstream(flow.outputs[result] for result in step.weights)
    return [
        at
        for at, aval in enumerate(step.call.avals)
        if step.inputs[at] in read
        and aval.ndim <= axes
        and at not in step.updated.values()
        and not jax.dtypes.issubdtype(aval.dtype, jax.dtypes.extended)
    ]


def _skips_updates(step: Subject) -> bool:
    """Say whether a counter or a flag decides at which steps the weights are updated."""
    flow, settings = step.trace.dataflow, _settings(step)
    if any(step.call.avals[at].dtype == bool for at in settings):
        return True
    read = dataflow.upstream(flow.outputs[result] for result in step.weights) - flow.before_gradients
    counted = dataflow.downstream(step.inputs[at] for at in settings) - flow.after_gradients
    return any(node.kind in ("rem", "eq", "ne") for node in read & counted)


def _changed(before: Any, after: Any) -> Any:
    return replay.values(before) != replay.values(after)


def _matrices(step: Subject) -> dict[int, int]:
    """Return the weights to go by. Biases start at zero, where the least update shows."""
    least = 2 + step.variant.batch.mapped
    return {new: at for new, at in step.weights.items() if step.call.avals[at].ndim >= least} or step.weights


def _moves(step: Subject, inputs: Sequence[Any], results: replay.Results) -> bool:
    matrices = _matrices(step)
    tables = {node.shape[-2:] for node in step.trace.dataflow.of_kind("scatter-add")}
    for result, given in step.weights.items():
        aval = step.call.avals[given]
        is_narrow = aval.dtype.itemsize < 4
        if aval.size and (result in matrices or not is_narrow):
            # A batch reads only a few rows of an embedding.
            least = _LEAST_MOVING if is_narrow and aval.shape[-2:] not in tables else 0
            if _changed(inputs[given], results[result]).mean() > least:
                return True
    return False


def _gradients(step: Subject) -> Iterator[Node]:
    """Yield the operations whose results leave the backward pass."""
    for node in step.trace.dataflow.nodes:
        is_last = node.is_gradient and any(not user.is_gradient for user in node.users)
        if is_last and all(replay.is_real(var.aval) for var in node.eqn.outvars):
            yield node


def _proof(step: Subject, inputs: Sequence[Any], results: Sequence[Any]) -> Stalled | None:
    """Show that there are gradients, and that they would not move the weights later in the run either."""

    def with_gradients(edit: Edit) -> dict[int, Any]:
        return Replay(step.call, step.trace, {node.path: edit for node in _gradients(step)}, step.weights)(inputs)

    counters = [at for at in _settings(step) if at in step.variant.carried.values()]
    unedited = Replay(step.call, step.trace, {}, step.weights)
    for steps in _LATER_STEPS if counters else ():
        later = [_advanced(leaf, steps) if at in counters else leaf for at, leaf in enumerate(inputs)]
        if _moves(step, inputs, unedited(later)):
            return None
    matrices, marked = _matrices(step), with_gradients(_MARKING)
    reached = {result: np.isnan(replay.values(marked[result])) for result in matrices}
    due = sum(int(each.sum()) for each in reached.values())
    moved = sum(int((_changed(inputs[at], results[new]) & reached[new]).sum()) for new, at in matrices.items())
    if not due or moved > due * _LEAST_MOVING:
        return None
    enlarged = with_gradients(_ENLARGING)
    is_stuck = not any(_changed(inputs[at], enlarged[new]).any() for new, at in matrices.items())
    if is_stuck and any(_changed(inputs[at], results[new]).any() for new, at in step.weights.items()):
        return None  # the matrices are frozen, and the rest trains
    largest = max(matrices.values(), key=lambda at: step.call.avals[at].size)
    return Stalled(step.info, step.input_name(largest), step.call.avals[largest].dtype.name, moved / due, is_stuck)


def _advanced(setting: Any, steps: int) -> Any:
    """Advance a count of steps. Kept in a float, it is known by being a small whole number."""
    value = np.asarray(setting)
    is_count = value.dtype.kind in "iu" or bool(((value >= 1) & (value % 1 == 0)).all())
    return setting + steps if is_count else setting
