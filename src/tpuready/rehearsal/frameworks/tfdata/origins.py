"""Following a tensor back through a tf.data pipeline, to the line that lost its shape or gave it its type."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import tensorflow as tf

from tpuready.records.location import Location
from tpuready.records.observations import Leaf
from tpuready.records.tensors import Shape
from tpuready.rehearsal.frameworks.tfdata import internals
from tpuready.rehearsal.tensors import info_of

SITE = "_tpuready_site"
"""The attribute of a data set that holds the user's line which made it."""
LineOf = Callable[[Any], Location | None]
"""Gives the user's line that made an operation."""


def site_of(dataset: Any) -> Location | None:
    return getattr(dataset, SITE, None)


def is_batching(dataset: Any) -> bool:
    return "Batch" in internals.kind_of(dataset)


def chain(dataset: Any) -> Iterator[Any]:
    """Yield a data set and, from each one, its first input."""
    yield dataset
    while inputs := internals.inputs_of(dataset):
        yield (dataset := inputs[0])


def _specs(dataset: Any) -> list[Any]:
    return tf.nest.flatten(dataset.element_spec)


def _trouble(spec: Any, batch_axes: int) -> str | None:
    if not isinstance(spec, tf.TensorSpec | tf.Tensor):
        return "layout" if isinstance(spec, tf.RaggedTensorSpec | tf.SparseTensorSpec) else None
    if spec.dtype == tf.string:
        return "string"
    return "shape" if spec.shape.rank is None or None in spec.shape.as_list()[batch_axes:] else None


def leaves(dataset: Any, line_of: LineOf) -> tuple[Leaf, ...]:
    """Describe each tensor of a batched data set's elements."""
    specs = internals.flatten_with_tuple_paths(dataset.element_spec)
    seen: list[Shape] = [None] * len(specs)
    if tf.executing_eagerly() and any(isinstance(spec, tf.TensorSpec) and spec.shape.rank is None for _, spec in specs):
        with contextlib.suppress(tf.errors.OpError, StopIteration, AttributeError):
            seen = [tuple(tensor.shape[1:]) for tensor in tf.nest.flatten(next(iter(dataset)))]
    return tuple(
        replace(_leaf(dataset, index, spec, line_of), path=path, seen=seen[index])
        for index, (path, spec) in enumerate(specs)
        if hasattr(spec, "dtype")
    )


def _leaf(dataset: Any, index: int, spec: Any, line_of: LineOf) -> Leaf:
    info = info_of(spec)
    if (trouble := _trouble(spec, 1)) is None:
        return Leaf(info)
    layout: Any = {tf.RaggedTensorSpec: "ragged", tf.SparseTensorSpec: "sparse"}.get(type(spec), "dense")
    origin, last, batch_axes = None, None, 1
    while True:
        origin = site_of(dataset) or origin
        batch_axes = max(0, batch_axes - is_batching(dataset) + ("Unbatch" in internals.kind_of(dataset)))
        sources = [(source, at) for source in internals.inputs_of(dataset) for at in range(len(_specs(source)))]
        graph = internals.mapped_graph(dataset)
        if graph is not None and len(graph.outputs) == len(_specs(dataset)) and trouble != "layout":
            path = list(_backwards(graph.outputs[index], trouble, batch_axes))
            own = [tensor.op for tensor in path if _is_inside(tensor.op, dataset, line_of)]
            if own:
                last = last or line_of(own[0])
                origin = line_of(own[-1])
            arguments = [at for at, argument in enumerate(graph.inputs) if argument is path[-1]]
            index = arguments[0] if arguments else len(sources)
        if index >= len(sources) or _trouble(_specs(sources[index][0])[sources[index][1]], batch_axes) != trouble:
            return Leaf(info, layout, origin, last=last)
        dataset, index = sources[index]


def _is_inside(op: Any, dataset: Any, line_of: LineOf) -> bool:
    if op.type == "Placeholder" or (line := line_of(op)) is None:
        return False
    return op.type != "Identity" or line != site_of(dataset)


def _backwards(tensor: Any, trouble: str, batch_axes: int) -> Iterator[Any]:
    """Yield a tensor, then at each operation the first input that has the same trouble."""
    while tensor is not None:
        yield tensor
        tensor = next((source for source in tensor.op.inputs if _trouble(source, batch_axes) == trouble), None)
