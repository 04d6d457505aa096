"""The user's line behind each operation of a graph."""

import posixpath
import sys
import threading
import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any

import tensorflow as tf
from tensorflow.python.autograph.core import config as autograph_config
from tensorflow.python.autograph.impl import api as autograph
from tensorflow.python.framework import ops

from tpuready.records.findings import Location
from tpuready.records.observations import Operation
from tpuready.rehearsal import frames
from tpuready.rehearsal.frameworks.keras import layers, updates
from tpuready.rehearsal.patching import around


@dataclass(frozen=True)
class Site:
    """The user's line that made an operation, or that made the layer which did."""

    location: Location | None = None
    layer: str = ""
    own: bool = False
    """The line itself made the operation, through no layer and no optimizer."""
    in_optimizer: bool = False


class _State(threading.local):
    def __init__(self) -> None:
        self.graphs: dict[Any, None] | None = None
        """While this is a dictionary, every graph that gets an operation is added to it."""
        self.rejected: tuple[BaseException, tuple[Operation, ...]] | None = None
        """The latest failure to build an operation, with that operation's inputs."""


state = _State()
boundary: CodeType | None = None
"""The function that starts a step's trace: the frames outside it did not make the step's operations."""
_sites: weakref.WeakKeyDictionary[Any, dict[str, Site]] = weakref.WeakKeyDictionary()
_NOWHERE = Site()


def install() -> None:
    """Record a site for every new operation, and map AutoGraph's generated code back to the user's."""
    tf.debugging.disable_traceback_filtering()
    autograph_config.CONVERSION_RULES = (
        autograph_config.DoNotConvert("tpuready.rehearsal"),
        autograph_config.DoNotConvert("tpuready.guard"),
        *autograph_config.CONVERSION_RULES,
    )

    @around(autograph, "_convert_actual")
    def _(convert: Any, *args: Any, **kwargs: Any) -> Any:
        converted = convert(*args, **kwargs)
        name = converted.__code__.co_filename
        lines = {at.lineno: (origin.loc.filename, origin.loc.lineno) for at, origin in converted.ag_source_map.items()}
        if any(file in frames.sources for file, _ in lines.values()):
            frames.generated.setdefault(name, lines)
        return converted

    @around(ops, "_create_c_op")
    def _(create: Any, graph: Any, node: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        _sites.setdefault(graph, {})[node.name] = _site()
        if state.graphs is not None:
            state.graphs[graph] = None
        try:
            return create(graph, node, inputs, *args, **kwargs)
        except ValueError as error:
            state.rejected = (error, tuple(operation(each.op, each) for each in tf.nest.flatten(inputs)))
            raise


def _site() -> Site:
    active, updating = [layer for layer in layers.state.active if layer.location], updates.is_updating()
    layer_frame = active[-1].frame if active else None
    # This runs for every operation, under a hundred frames, so it calls nothing for those of the frameworks.
    frame: FrameType | None = sys._getframe(2)
    while frame is not None and (code := frame.f_code) is not boundary:
        if frame is layer_frame:
            return Site(active[-1].location, active[-1].name)
        is_known = code.co_filename in frames.sources or code.co_filename in frames.generated
        if is_known and (location := frames.locate(frame)):
            return Site(location, own=not updating, in_optimizer=updating)
        frame = frame.f_back
    return Site(in_optimizer=updating)


def of(op: Any) -> Site:
    """Return an operation's site."""
    return _sites.get(op.graph, {}).get(op.name, _NOWHERE)


def operation(op: Any, tensor: Any = None) -> Operation:
    """Describe an operation, with one of its results."""
    site = of(op)
    return Operation(op.type, site.location, site.layer, None if tensor is None else layers.info_of(tensor))


class Index:
    """Finds sites by the names that errors and HLO give to operations."""

    def __init__(self, graphs: Iterable[Any]) -> None:
        self._by_name: dict[str, Site] = {}
        self._by_scope: dict[str, Site] = {}
        for graph in graphs:
            self._add(graph, "")
            # A called function names its operations afresh, so only the call tells them from the caller's.
            for call in (op for op in graph.get_operations() if op.type.endswith("PartitionedCall")):
                if called := graph._get_function(call.get_attr("f").name):
                    self._add(called.graph, f"{call.name}/")

    def _add(self, graph: Any, prefix: str) -> None:
        for name, site in _sites.get(graph, {}).items() if graph is not None else ():
            if site.location and not name.startswith("gradient"):
                self._by_name.setdefault(prefix + name, site)
                self._by_scope.setdefault(posixpath.dirname(prefix + name), site)

    def __getitem__(self, name: str) -> Site:
        """Look a name up without the prefixes that inlining adds; a gradient gets the site of its forward part."""
        name = name.rpartition(";")[2]  # an inlined operation has its own name first, and then its full one
        if "gradient_tape/" in name:
            scope = posixpath.dirname(name.rpartition("gradient_tape/")[2])
            while scope and scope not in self._by_name and scope not in self._by_scope:
                scope = posixpath.dirname(scope)
            return (self._by_name.get(scope) or self._by_scope[scope]) if scope else _NOWHERE
        parts = name.split("/")
        for start in range(len(parts)):
            # An operation that stands in for another has that one's name in front of its own.
            for candidate in (parts[start:], parts[start:-1]):
                if site := self._by_name.get("/".join(candidate)):
                    return site
        return _NOWHERE
