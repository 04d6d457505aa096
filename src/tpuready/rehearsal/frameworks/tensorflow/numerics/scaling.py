"""Measuring the size of an update: all cores against one core, with the same weights and the same examples.

The batch is one core's shard, repeated. Every core then computes the same, BatchNorm sees the same statistics on
both sides, and a correct program gives both optimizers the same gradients.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from tpuready.records.gaps import GapCode
from tpuready.records.observations import Scaling, StepInfo
from tpuready.rehearsal import tensors
from tpuready.rehearsal.frameworks.tensorflow.numerics import alone
from tpuready.rehearsal.frameworks.tensorflow.tracing import graphs, sites
from tpuready.rehearsal.frameworks.tensorflow.tracing.recipe import Recipe
from tpuready.rehearsal.frameworks.tensorflow.tracing.traces import Trace
from tpuready.rehearsal.session import Session

_NEAR = 1.25
_DIVISIONS = {"RealDiv", "DivNoNan", "Div"}
_REDUCTIONS = {"Mean", "Sum"}


@dataclass(frozen=True)
class Probe:
    """A training step with the first core's inputs, kept until the program is over."""

    session: Session
    step: StepInfo
    recipe: Recipe
    trace: Trace
    inputs: Sequence[Any]
    captures: Sequence[Any]
    rows: int

    def measure(self) -> None:
        """Report the ratio for each optimizer, unless none of the step is the user's code."""
        step, cores = self.step, self.step.cores
        own = any(sites.of(op).own for op in self.trace.operations()) or any(tap.clipped for tap in self.trace.taps)
        if not own:
            return
        pairs = zip(self.inputs, self.recipe.sharded, strict=True)
        tiled = [tf.concat([each] * cores, 0) if sharded and each.shape.rank else each for each, sharded in pairs]
        try:
            single, captures = self.recipe.retrace(self.trace, self.captures, self.rows * cores, cores=1)
            together = self._gradient_sizes(self.trace, self.inputs, self.captures)
            on_one = self._gradient_sizes(single, tiled, captures)
        except Exception:
            self.session.gap(
                GapCode.LOSS_SCALING, f"{step.name} cannot be run on one core, so its update was not measured"
            )
            return
        for number in sorted(together.keys() & on_one.keys()):
            tap, sizes, expected = self.trace.taps[number], together[number], on_one[number]
            if len(sizes) == len(expected) and tensors.is_finite(sizes + expected) and sizes.any() and expected.any():
                self.session.emit(self._described(sizes * (cores if tap.summed else 1), expected, number, single))

    def _gradient_sizes(self, trace: Trace, inputs: Sequence[Any], captures: Sequence[Any]) -> dict[int, Any]:
        """Run one core, as if the others did the same, and return the norm of each gradient by optimizer call."""
        sizes: dict[int, Any] = {}

        def edit(function: graphs.Function, node: Any) -> None:
            if (number := graphs.tap_number(node)) is not None:

                def record(*gradients: Any) -> None:
                    sizes.setdefault(number, np.array([np.linalg.norm(each.astype(float)) for each in gradients]))

                function.python_instead(node, record)

        alone.run(trace, inputs, captures, self.rows, edit)
        return sizes

    def _described(self, sizes: Any, expected: Any, number: int, single: Trace) -> Scaling:
        ratio = np.linalg.norm(sizes) / np.linalg.norm(expected)
        near = (sizes < expected * ratio * _NEAR) & (sizes > expected * ratio / _NEAR)
        tap = self.trace.taps[number]
        position = sum(not earlier.clipped for earlier in self.trace.taps[:number])
        losses = self.trace.losses
        paired = len(losses) == sum(not each.clipped for each in self.trace.taps) and not tap.clipped
        chain = [op for loss in (losses[position : position + 1] if paired else losses) for op in _scalar_chain(loss)]
        own = sorted((op for op in chain if sites.of(op).own), key=lambda op: op.type not in _REDUCTIONS)
        place = sites.of(own[0]).location if own and not tap.clipped else tap.location
        return Scaling(
            self.step,
            self.rows,
            float(ratio),
            agreement=float((expected[near] ** 2).sum() / (expected**2).sum()),
            location=place or self.step.stack[-1],
            applied=tap.location,
            divisors=_divisors(self.trace),
            one_core_divisors=_divisors(single),
            sum_divisor=_sum_divisor(chain),
            pairwise=_has_square(single, self.rows * self.step.cores) and _has_square(self.trace, self.rows),
            clipped=tap.clipped,
        )


def _scalar_chain(loss: Any) -> Iterator[Any]:
    """Yield the operations from a loss back to the reductions that made scalars of it."""
    waiting, seen = [loss.op], set()
    while waiting:
        op = waiting.pop(0)
        if op not in seen:
            seen.add(op)
            yield op
            waiting += [tensor.op for tensor in op.inputs if tensor.dtype.is_floating and tensor.shape.rank == 0]


def _divisor(op: Any) -> float | None:
    if op.type not in _DIVISIONS and op.type != "Mul":
        return None
    for tensor in op.inputs[1:] if op.type in _DIVISIONS else op.inputs:
        value = tf.get_static_value(tensor) if tensor.shape.rank == 0 else None
        if value is not None and np.isreal(value) and value:
            # A whole factor is taken to be part of a count that something is divided by.
            return float(value if op.type in _DIVISIONS or not tensor.dtype.is_floating else 1 / value)
    return None


def _divisors(trace: Trace) -> tuple[float, ...]:
    def scales_loss_or_gradient(op: Any) -> bool:
        if op.name.startswith("gradient_tape") or not op.outputs or sites.of(op).in_optimizer:
            return False
        of_gradient = any("gradient" in each.op.name or each.op.type == "CrossReplicaSum" for each in op.inputs)
        return (op.outputs[0].shape.rank or 0) <= 1 or (of_gradient and sites.of(op).own)

    return tuple(sorted(set(filter(None, map(_divisor, filter(scales_loss_or_gradient, trace.operations()))))))


def _sum_divisor(chain: Sequence[Any]) -> float | None:
    scaled = [op for op in chain if op.type in _DIVISIONS or op.type == "Mul"]
    reductions = {op.type for op in chain} & _REDUCTIONS
    if len(scaled) == 1 and reductions == {"Sum"} and sites.of(scaled[0]).own:
        return _divisor(scaled[0])
    return None


def _has_square(trace: Trace, size: int) -> bool:
    shapes = (op.outputs[0].shape for op in trace.operations() if op.outputs and sites.of(op).own)
    return any(shape.rank and shape.rank > 1 and shape[0] == shape[1] and shape[0] in (None, size) for shape in shapes)
