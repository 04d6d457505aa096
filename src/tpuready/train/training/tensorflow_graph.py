"""A TensorFlow function as a `Graph`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tpuready.train.training.graph import Graph, Operation, Value
from tpuready.train.training.rows import map_arrays

# They differ from process to process: TensorFlow counts up the first three, and the others name things.
_UNSTEADY = ("seed", "seed2", "token", "shared_name", "container", "config_proto")
_PASSING_ON = ("Identity", "ReadVariableOp")
_SHAPES = ("Shape", "Size", "Rank")
# Which input names the axes.
_AXIS_INPUT = {"Cumsum": 1, "Cumprod": 1, "CumulativeLogsumexp": 1, "ReverseV2": 1, "GatherV2": 2, "Roll": 2}
_LAST_AXIS = ("Softmax", "LogSoftmax", "TopKV2", "FFT", "IFFT", "RFFT", "IRFFT")
_FIRST_AXIS = ("GatherNd", "TensorScatter", "ScatterNd", "TensorListFromTensor", "Segment", "UnsortedSegment")
_WINDOWS = ("Conv", "DepthwiseConv", "MaxPool", "AvgPool")


def graph_of(function: Callable[..., list[Any]], *arguments: Any) -> Graph:
    """Trace `function`, whose first argument is a list of weights, on nests of things with a shape and a dtype."""
    specs = map_arrays(lambda like: tf.TensorSpec(like.shape, like.dtype), arguments)

    def gradients(values: list[Any], *rest: Any) -> list[Any]:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(floats := [value for value in values if value.dtype.is_floating])
            outputs = [output for output in function(values, *rest) if output.dtype.is_floating]
        return [tf.convert_to_tensor(gradient) for gradient in tape.gradient(outputs, floats) if gradient is not None]

    def traced(function: Callable[..., list[Any]]) -> Graph:
        graph = tf.function(function, autograph=False).get_concrete_function(*specs).graph
        return _graph(graph, _captured(graph))

    graph = traced(function)
    graph.has_shape_tensors = True
    if any(operation.name == "IdentityN" for operation in graph.walk()):  # which is how `custom_gradient` shows
        graph.gradients = lambda: traced(gradients)
    return graph


def _captured(graph: Any) -> dict[str, Any]:
    """Return the values of the tensors and variables that the function took from outside, by their inner names."""
    variables = {
        id(part.handle): part for variable in graph.variables for part in getattr(variable, "values", [variable])
    }
    found = {}
    for outer, inner in graph.captures:
        if outer.dtype != tf.resource or id(outer) in variables:
            found[inner.name] = np.asarray(variables.get(id(outer), outer).numpy())
    return found


def _graph(graph: Any, captured: dict[str, Any]) -> Graph:
    values: dict[str, Value] = {}

    def value_of(tensor: Any) -> Value:
        if tensor.name not in values:
            shape = None if tensor.dtype == tf.variant or tensor.shape.rank is None else tuple(tensor.shape)
            values[tensor.name] = Value(shape, tensor.dtype.name, captured.get(tensor.name))
        return values[tensor.name]

    operations = []
    for node in graph.get_operations():
        if node.type in _PASSING_ON:
            values[node.outputs[0].name] = value_of(node.inputs[0])
        elif node.type == "IdentityN":
            pairs = zip(node.inputs, node.outputs, strict=True)
            operations += [Operation(node.type, "", [value_of(given)], [value_of(made)]) for given, made in pairs]
        elif node.type in ("Const", "Cast", "Prod") and (fixed := tf.get_static_value(node.outputs[0])) is not None:
            value_of(node.outputs[0]).constant = np.asarray(fixed)
        elif node.type != "Placeholder":
            attributes = dict(sorted(node.node_def.attr.items()))
            called = [f.name for each in attributes.values() for f in (each.func, *each.list.func) if f.name]
            settings = ",".join(
                f"{key}={each.SerializeToString().hex()}"
                for key, each in attributes.items()
                if not (key.startswith("_") or key in _UNSTEADY or each.func.name or each.list.func)
            )
            inputs = [] if node.type in _SHAPES else list(map(value_of, node.inputs))
            bodies = [_graph(graph._get_function(name).graph, {}) for name in called]
            outputs = list(map(value_of, node.outputs))
            operations.append(Operation(node.type, settings, inputs, outputs, _along(node), bodies))
    own_inputs = [value_of(tensor) for tensor in graph.inputs if tensor.name not in captured]
    return Graph(own_inputs, operations, list(map(value_of, graph.outputs)))


def _along(node: Any) -> Sequence[int | None]:
    if not node.inputs or not node.outputs:
        return ()
    before, after = (list(t.shape) if t.shape.rank else [] for t in (node.inputs[0], node.outputs[0]))
    if node.type == "Range":
        return after
    if node.type in _AXIS_INPUT:
        axes = tf.get_static_value(node.inputs[_AXIS_INPUT[node.type]])
        return before if axes is None or not before else [before[axis] for axis in np.ravel(axes)]
    if node.type in _LAST_AXIS:
        return before[-1:]
    if node.type.startswith(_FIRST_AXIS):
        return before[:1]
    if node.type.startswith(_WINDOWS):
        return before[1:]
    if node.type in ("Slice", "StridedSlice"):
        strides = tf.get_static_value(node.inputs[3]) if node.type == "StridedSlice" else [1]
        if strides is not None and strides[0] < 0:
            return before[:1]
        return [length for length in before if length not in after]
    return ()
