"""The user's line behind each operation of a graph."""

import contextlib
import posixpath
import sys
import threading
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from types import FrameType
from typing import Any

import tensorflow as tf

from tpuready.records.location import Location
from tpuready.records.observations import Operation
from tpuready.rehearsal import tensors
from tpuready.rehearsal.frameworks.keras.layers import Layers
from tpuready.rehearsal.frameworks.keras.updates import Updates
from tpuready.rehearsal.frameworks.tensorflow import internals
from tpuready.rehearsal.session import Part, Session


@dataclass(frozen=True)
class Site:
    """The user's line that made an operation, or that made the layer which did."""

    location: Location | None = None
    layer: str = ""
    own: bool = False
    """The line itself made the operation, through no layer and no optimizer."""
    in_optimizer: bool = False


_SITES = "_tpuready_sites"
"""The attribute of a graph that holds the site of each of its operations, by name."""
_NOWHERE = Site()


class _Thread(threading.local):
    graphs: dict[Any, None] | None = None
    boundary: FrameType | None = None
    rejected: tuple[BaseException, tuple[Operation, ...]] | None = None


class Recorder(Part):
    """Gives every new operation its site."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._thread = _Thread()
        self._layers, self._updates = session.part(Layers), session.part(Updates)

    @contextlib.contextmanager
    def tracing(self, graphs: dict[Any, None], boundary: FrameType) -> Iterator[None]:
        """Collect the graphs that get an operation. The frames outside `boundary` did not make a step's operations."""
        self._thread.graphs, self._thread.boundary = graphs, boundary
        try:
            yield
        finally:
            self._thread.graphs = self._thread.boundary = None

    def operands_of_failure(self, errors: Container[BaseException]) -> tuple[Operation, ...]:
        """Return the inputs of the operation that could not be built, if that is what one of the errors is about."""
        rejected = self._thread.rejected
        return rejected[1] if rejected and rejected[0] in errors else ()

    def create(self, create: Any, graph: Any, node: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        """Wraps the making of an operation."""
        if not hasattr(graph, _SITES):
            setattr(graph, _SITES, {})
        getattr(graph, _SITES)[node.name] = self._site()
        if self._thread.graphs is not None:
            self._thread.graphs[graph] = None
        try:
            return create(graph, node, inputs, *args, **kwargs)
        except ValueError as error:
            self._thread.rejected = (error, tuple(operation(each.op, each) for each in tf.nest.flatten(inputs)))
            raise

    def _site(self) -> Site:
        user, boundary, updating = self._session.code, self._thread.boundary, self._updates.is_under_way
        layer = next((layer for layer in reversed(self._layers.active) if layer.location), None)
        # This runs for every operation, under a hundred frames, so it calls nothing for those of the frameworks.
        frame: FrameType | None = sys._getframe()
        while frame is not None and frame is not boundary:
            if layer and frame is layer.frame:
                return Site(layer.location, layer.name)
            file = frame.f_code.co_filename
            if (file in user.sources or file in user.generated) and (location := user.locate(frame)):
                return Site(location, own=not updating, in_optimizer=updating)
            frame = frame.f_back
        return Site(in_optimizer=updating)


def install(session: Session) -> None:
    """Record a site for every new operation, and map AutoGraph's generated code back to the user's."""
    tf.debugging.disable_traceback_filtering()
    own_code = map(internals.DoNotConvert, ("tpuready.rehearsal", "tpuready.guard", "tpuready.patching"))
    session.patcher.replace(*internals.CONVERSION_RULES, (*own_code, *getattr(*internals.CONVERSION_RULES)))
    session.patcher.around(*internals.CREATE_OPERATION)(session.part(Recorder).create)

    @session.patcher.around(*internals.CONVERT)
    def _(convert: Any, *args: Any, **kwargs: Any) -> Any:
        converted = convert(*args, **kwargs)
        name = converted.__code__.co_filename
        lines = {at.lineno: (origin.loc.filename, origin.loc.lineno) for at, origin in converted.ag_source_map.items()}
        if any(file in session.code.sources for file, _ in lines.values()):
            session.code.generated.setdefault(name, lines)
        return converted


def of(op: Any) -> Site:
    """Return an operation's site."""
    return getattr(op.graph, _SITES, {}).get(op.name, _NOWHERE)


def operation(op: Any, tensor: Any = None) -> Operation:
    """Describe an operation, with one of its results."""
    site = of(op)
    return Operation(op.type, site.location, site.layer, None if tensor is None else tensors.info_of(tensor))


class Index:
    """Finds sites by the names that errors and HLO give to operations."""

    def __init__(self, graphs: Iterable[Any]) -> None:
        self._by_name: dict[str, Site] = {}
        self._by_scope: dict[str, Site] = {}
        for graph in graphs:
            self._add(graph, "")
            # A called function names its operations afresh, so only the call tells them from the caller's.
            for call in (op for op in graph.get_operations() if op.type.endswith("PartitionedCall")):
                if called := internals.called_by(graph, call.get_attr("f").name):
                    self._add(called.graph, f"{call.name}/")

    def _add(self, graph: Any, prefix: str) -> None:
        for name, site in getattr(graph, _SITES, {}).items():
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
