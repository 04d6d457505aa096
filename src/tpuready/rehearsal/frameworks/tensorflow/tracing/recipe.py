"""Everything needed to trace a step, kept so that it can be traced again for another batch or core count."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from tpuready.rehearsal.frameworks.tensorflow import internals
from tpuready.rehearsal.frameworks.tensorflow.tracing import hlo, lowering, traces
from tpuready.rehearsal.frameworks.tensorflow.tracing.traces import Trace
from tpuready.rehearsal.steps.call import CannotLower

Shapes = tuple[tuple[int, ...], ...]
CORE_NUMBER = tf.TensorSpec((), tf.int32)


class Changed(Exception):
    """A second trace would not be the same step, as the program has replaced its model since."""


@dataclass(frozen=True)
class Recipe:
    """A step's Python function over flat inputs. The sequences have an entry for each input but the core's number."""

    tracer: traces.Tracer
    computation: Callable[..., Any]
    specs: tuple[Any, ...]
    sharded: tuple[bool, ...]
    """Whether the cores get different tensors."""
    dynamic: tuple[tuple[int, ...], ...]
    """The axes that reach the TPU as bounded dynamic ones."""
    literal_text: tuple[bool, ...]
    """Whether it is a Python string, which never has to reach the TPU."""
    bucketed: bool
    soft_placement: bool
    strategy: Any
    outer_graph: Any

    def trace(self, cores: int, specs: Sequence[Any] | None = None) -> Trace:
        return self.tracer.trace(self.computation, [CORE_NUMBER, *(self.specs if specs is None else specs)], cores)

    def rows(self, shapes: Sequence[Shapes]) -> tuple[int, ...]:
        """Return how many rows of the batch each core has, or nothing if the step gets no batch."""
        at = next((at for at, spec in enumerate(self.specs) if self.sharded[at] and spec.shape.rank), None)
        return () if at is None else tuple(core[at][0] for core in shapes)

    def bounds(self, shapes: Sequence[Shapes]) -> Shapes:
        """Return the sizes that TensorFlow pads every core's inputs to."""

        def bound(at: int, axis: int) -> int:
            size = max(core[at][axis] for core in shapes)
            if axis not in self.dynamic[at]:
                return size
            return max(2, 1 << (size - 1).bit_length() if self.bucketed else size)

        return tuple(tuple(bound(at, axis) for axis in range(len(shape))) for at, shape in enumerate(shapes[0]))

    def input_bytes(self, bounds: Shapes) -> int:
        """Return the size of one core's inputs."""
        pairs = zip(bounds, self.specs, strict=True)
        return sum(math.prod(shape) * spec.dtype.size for shape, spec in pairs if spec.dtype != tf.string)

    def with_rows(self, shapes: Sequence[Any], rows: int) -> Any:
        """Return the inputs' shapes with another number of rows."""
        pairs = zip(shapes, self.sharded, strict=True)
        return tuple((rows, *shape[1:]) if sharded and len(shape) else tuple(shape) for shape, sharded in pairs)

    def lower(self, how: lowering.Lowerer, bounds: Shapes, captures: Sequence[Any]) -> hlo.Program:
        """Lower a trace of this step."""
        specs = [
            CORE_NUMBER,
            *(tf.TensorSpec(shape, spec.dtype) for shape, spec in zip(bounds, self.specs, strict=True)),
        ]
        texts = [at + 1 for at, spec in enumerate(self.specs) if spec.dtype == tf.string]
        if not self.soft_placement and not all(self.literal_text[at - 1] for at in texts):
            raise CannotLower("Unsupported data type for TPU: string")
        return how.lower(specs, [(), *self.dynamic], captures, texts)

    def retrace(self, first: Trace, captures: Sequence[Any], rows: int, cores: int) -> tuple[Trace, list[Any]]:
        """Trace for other sizes, and return the new trace with the values that it captures."""
        shapes = self.with_rows([spec.shape for spec in self.specs], rows)
        specs = [
            tf.TensorSpec([None, *shape[1:]] if spec.shape.rank and spec.shape[0] is None else shape, spec.dtype)
            for shape, spec in zip(shapes, self.specs, strict=True)
        ]
        with self.outer_graph.as_default(), self.strategy.scope(), internals.with_cores(self.strategy, cores):
            again = self.trace(cores, specs)
        if again.copies.keys() != first.copies.keys():
            raise Changed
        values = {id(tensor): value for tensor, value in zip(first.graph.external_captures, captures, strict=False)}
        return again, [values.get(id(tensor), tensor) for tensor in again.graph.external_captures]
