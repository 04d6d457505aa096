"""Which line made each layer, and which layers are being called now."""

import contextlib
import sys
import threading
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, replace
from types import FrameType
from typing import Any

from tpuready.records.failures import Raised
from tpuready.records.location import Location
from tpuready.records.observations import Operation
from tpuready.records.tensors import Stage
from tpuready.rehearsal import failures, frames, tensors
from tpuready.rehearsal.frameworks.keras import internals
from tpuready.rehearsal.session import Part, Session


@dataclass(frozen=True)
class ActiveLayer:
    """A layer's call that has not returned."""

    frame: FrameType
    name: str
    location: Location | None


class _Thread(threading.local):
    def __init__(self) -> None:
        self.active: list[ActiveLayer] = []
        self.stages: list[Stage] | None = None
        self.failed: Operation | None = None
        """The innermost layer that the latest exception passed through, with its first input."""


class Layers(Part):
    """The layers of both versions of Keras."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._thread = _Thread()
        self._lines: weakref.WeakKeyDictionary[Any, Location | None] = weakref.WeakKeyDictionary()
        self._used: set[type] = set()
        """The classes of the layers that have been called."""
        session.hooks.failed.add(self._describe)

    @property
    def active(self) -> list[ActiveLayer]:
        """The layers that this thread is calling, the innermost last."""
        return self._thread.active

    def are_any_made_by(self, keras: Any) -> bool:
        return any(issubclass(kind, keras.layers.Layer) for kind in self._used)

    def install(self, layer_class: type) -> None:
        """Patch one version of Keras."""
        self._session.patcher.around(layer_class, "__init__")(self.remember_line)
        self._session.patcher.around(layer_class, "__call__")(self._call)

    def remember_line(self, initialize: Any, thing: Any, /, *args: Any, **kwargs: Any) -> None:
        """Wraps the `__init__` of a layer or an optimizer."""
        initialize(thing, *args, **kwargs)
        if type(thing).__hash__ is not None:
            self._lines[thing] = self._session.code.here()

    def line_of(self, thing: Any) -> Location | None:
        """Return the user's line that made a layer or an optimizer."""
        return self._lines.get(thing) if type(thing).__hash__ is not None else None

    @contextlib.contextmanager
    def recording(self) -> Iterator[list[Stage]]:
        """Collect every layer's outputs while a step is traced, if `--shapes` asks for them."""
        stages: list[Stage] = []
        self._thread.stages = stages if self._session.job.shapes else None
        try:
            yield stages
        finally:
            self._thread.stages = None

    def _call(self, call: Any, layer: Any, /, *args: Any, **kwargs: Any) -> Any:
        thread, kind, location = self._thread, type(layer).__name__, self.line_of(layer)
        thread.active.append(ActiveLayer(sys._getframe(), kind, location))
        thread.failed = None
        self._used.add(type(layer))
        try:
            outputs = self._session.hooks.around_layer.wrapped(call)(layer, *args, **kwargs)
        except Exception:
            first_input = next(map(tensors.info_of, tensors.arrays(args)), None)
            thread.failed = thread.failed or Operation(kind, location, kind, first_input)
            raise
        finally:
            thread.active.pop()
        if thread.stages is not None and not hasattr(layer, "layers"):
            described = tuple(map(tensors.info_of, tensors.arrays(outputs)))
            thread.stages.append(Stage("", f"{layer.name} ({kind})", described, location))
        return outputs

    def _describe(self, error: BaseException, raised: Raised) -> Raised:
        passed = [(frames.module_of(frame).split("."), frame.f_code.co_name) for frame in failures.passed(error)]
        inside = [(module, name) for module, name in passed if module[0].startswith(("keras", "tf_keras"))]
        names = {name for _, name in inside}
        makes_layer = any(name == "__init__" and "layers" in module for module, name in inside)
        is_symbolic = makes_layer or bool(names & internals.BUILDERS)
        in_layer = "__call__" in names or "__init__" in names
        return replace(raised, layer=self._thread.failed if in_layer else None, building=raised.building or is_symbolic)
