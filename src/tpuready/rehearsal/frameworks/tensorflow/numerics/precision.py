"""A step in float32 against the same step with the operands of its products rounded to bfloat16, as on a TPU."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from tpuready.records.gaps import GapCode
from tpuready.records.numbers import Rounded
from tpuready.records.observations import StepInfo
from tpuready.rehearsal.frameworks.tensorflow.numerics import alone
from tpuready.rehearsal.frameworks.tensorflow.tracing import graphs, sites, variables
from tpuready.rehearsal.frameworks.tensorflow.tracing.traces import Trace
from tpuready.rehearsal.session import Session
from tpuready.rehearsal.steps import rounding
from tpuready.rehearsal.steps.pipeline import Pipeline

_MATRIX_PRODUCTS = {"MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3"}
_CONVOLUTIONS = {"Conv", "Conv2D", "Conv3D", "Conv2DBackpropInput"}
_JUMPS = {"ArgMax", "ArgMin", "TopKV2", "InTopKV2", "Floor", "Ceil", "Round", "Sign", "FloorMod", "Multinomial"}
_CALLS = {"While", "StatelessWhile", "If", "StatelessIf", "Case", "PartitionedCall", "StatefulPartitionedCall"}
_SIZES = {"Shape", "ShapeN", "Size", "Rank"}


@dataclass(frozen=True)
class Comparison:
    """A step with the first core's inputs, kept until the program is over."""

    session: Session
    step: StepInfo
    trace: Trace
    inputs: Sequence[Any]
    captures: Sequence[Any]
    output_names: Sequence[str]

    def measure(self) -> None:
        """Report the result that rounding spoils most, with the product that does it."""
        products = [op for op in self.trace.operations() if _is_rounded(op)]
        if products and self.session.part(Pipeline).trusts_numbers:
            try:
                with np.errstate(all="ignore"):
                    self._compare(products)
            except Exception:
                message = f"{self.step.name} could not be run a second time, so the TPU's rounding was not measured"
                self.session.gap(GapCode.NUMERICS, message)

    def _compare(self, products: list[Any]) -> None:
        written = [variable.name for variable in variables.written(self.trace).values()]
        allowed = [*_allowed_errors(self.trace.graph, set(products)), *(math.inf for _ in written)]
        exact, rounded = self._results(()), self._results(products)
        errors = {at: rounding.excess(exact[at], rounded[at], allowed[at]) for at in exact}
        if not any(errors.values()):
            return
        at = max(errors, key=lambda at: errors[at])
        if not np.allclose(self._results(())[at], exact[at], rtol=1e-3):
            return  # it draws random numbers that were not fixed, and differs from itself
        lines: dict[sites.Site, list[Any]] = {}
        for op in products:
            lines.setdefault(sites.of(op), []).append(op)

        def error_with(chosen: list[Any]) -> float:
            return rounding.excess(exact[at], self._results(chosen)[at], allowed[at])

        culprit = sites.operation(rounding.culprit(list(lines.values()), errors[at], error_with))
        name = [*self.output_names, *written][at]
        self.session.emit_once(Rounded(self.step, culprit, name, None if math.isinf(errors[at]) else errors[at]))

    def _results(self, products: Collection[Any]) -> dict[int, Any]:
        """Return the outputs and variables that hold real numbers, by position, with some products rounded."""

        def edit(function: graphs.Function, node: Any) -> None:
            if graphs.tap_number(node) is not None:
                function.drop(node)
            elif node.name in names and (op := function.operation(node)) in products:
                for position in (at for at, operand in enumerate(op.inputs) if operand.dtype == tf.float32):
                    function.cast_operand(node, position, tf.float32, tf.bfloat16)
                    function.cast_operand(node, position, tf.bfloat16, tf.float32)

        names = {op.name for op in products}
        rows = next((each.shape[0] for each in self.inputs if each.shape.rank), 1)
        results = enumerate(alone.run(self.trace, self.inputs, self.captures, rows, edit))
        return {at: np.asarray(each, np.float32) for at, each in results if each.dtype.is_floating}


def is_gradient(op: Any) -> bool:
    return "gradient_tape/" in op.name or op.name.startswith("gradients")


def _is_rounded(op: Any) -> bool:
    """XLA may turn an outer product, or one with a vector, into plain multiplications, which keep float32."""
    if op.type not in {*_MATRIX_PRODUCTS, *_CONVOLUTIONS, "Einsum"} or is_gradient(op):
        return False
    if op.outputs[0].dtype != tf.float32 or any(operand.shape.rank is None for operand in op.inputs):
        return False
    if op.type == "Einsum":
        operands, _, result = op.get_attr("equation").decode().replace("...", "").partition("->")
        left, _, right = map(set, operands.partition(","))
        return bool((left & right) - set(result) and left - right and right - left)
    return op.type in _CONVOLUTIONS or all(1 not in operand.shape.as_list()[-2:] for operand in op.inputs)


def _allowed_errors(graph: Any, products: set[Any]) -> list[float]:
    """Return how far ordinary rounding may move each output, as a share of its size.

    There is no limit behind a gradient, a choice such as `argmax`, or a loop or function, which may hold either.
    """
    depths: dict[Any, float] = {}
    for op in graph.get_operations():
        depth = 0 if op.type in _SIZES else max((depths.get(operand.op, 0) for operand in op.inputs), default=0)
        is_opaque = op.type in _CALLS and op.inputs
        depths[op] = math.inf if is_opaque or (depth and _jumps(op)) else depth + (op in products)
        # What is written to a variable comes out of it again, as in a metric.
        depths.update((operand.op, depths[op]) for operand in op.inputs if operand.dtype == tf.resource)
    return [depths[output.op] * rounding.ERROR_OF_A_PRODUCT or math.inf for output in graph.outputs]


def _jumps(op: Any) -> bool:
    if op.type == "Cast":
        return bool(op.inputs[0].dtype.is_floating != op.outputs[0].dtype.is_floating)
    if op.type in ("Select", "SelectV2"):
        return all(case.op.type == "Const" for case in op.inputs[1:])
    return op.type in _JUMPS or is_gradient(op)
