"""A call of a step, with what the measurements need to know about its inputs and results."""

import functools
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from tpuready.records.observations import StepInfo
from tpuready.rehearsal.frameworks.jax.numerics import replay
from tpuready.rehearsal.frameworks.jax.tracing.arguments import Invocation
from tpuready.rehearsal.frameworks.jax.tracing.dataflow import Node
from tpuready.rehearsal.frameworks.jax.tracing.traces import Trace, Variant


@dataclass(frozen=True)
class Subject:
    """One call. Positions count the leaves of its arguments, or those of its results."""

    info: StepInfo
    computation: Hashable
    call: Invocation
    trace: Trace
    variant: Variant
    input_name: Callable[[int], str]
    result_name: Callable[[int], str]

    @functools.cached_property
    def inputs(self) -> list[Node]:
        return self.call.own(self.trace.dataflow.inputs)

    @property
    def rows(self) -> int | None:
        """The rows of the batch on one core."""
        return next((each.shape[0] for each in self.info.inputs if each.shape), None)

    @functools.cached_property
    def updated(self) -> dict[int, int]:
        """For each result that a gradient goes into, the position of the input that it replaces."""
        flow, batch = self.trace.dataflow, self.variant.batch.positions
        return {
            result: given
            for result, given in self.variant.carried.items()
            if flow.outputs[result] in flow.after_gradients
            and given not in batch
            and replay.is_real(self.call.avals[given])
        }

    @functools.cached_property
    def weights(self) -> dict[int, int]:
        """The part of `updated` that the gradients depend on. The rest is the optimizer's state."""
        read = self.trace.dataflow.before_gradients
        return {result: given for result, given in self.updated.items() if self.inputs[given] in read}
