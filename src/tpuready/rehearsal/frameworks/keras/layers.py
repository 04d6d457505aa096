"""Which line made each layer, and which layers are being called now."""

import sys
import threading
import weakref
from dataclasses import dataclass, replace
from pathlib import Path
from types import FrameType
from typing import Any

from tpuready.records.findings import Location, Stage, TensorInfo
from tpuready.records.observations import Operation, Raised
from tpuready.rehearsal import failures, frames, sampling
from tpuready.rehearsal.patching import around

_BUILDERS = {"symbolic_call", "_symbolic_build", "_functional_construction_call", "compile"}
"""The parts of Keras that see only shapes and types."""


@dataclass(frozen=True)
class Active:
    """A layer's call that has not returned."""

    frame: FrameType
    name: str
    location: Location | None


class _State(threading.local):
    def __init__(self) -> None:
        self.active: list[Active] = []
        self.stages: list[Stage] | None = None
        """While this is a list, every layer's outputs are added to it."""
        self.failed: Operation | None = None
        """The innermost layer that the latest exception passed through, with its first input."""


state = _State()
made_at: weakref.WeakKeyDictionary[Any, Location | None] = weakref.WeakKeyDictionary()


def info_of(tensor: Any) -> TensorInfo:
    """Describe a tensor of any framework."""
    unknown_rank = getattr(tensor.shape, "rank", 0) is None
    shape = None if unknown_rank else tuple(size if isinstance(size, int) else None for size in tensor.shape)
    return TensorInfo(shape, getattr(tensor.dtype, "name", str(tensor.dtype)))


def install(layer_class: type) -> None:
    """Patch one version of Keras."""
    failures.describers.append(_describe)

    @around(layer_class, "__init__")
    def _(initialize: Any, layer: Any, *args: Any, **kwargs: Any) -> None:
        initialize(layer, *args, **kwargs)
        if type(layer).__hash__ is not None:
            made_at[layer] = frames.here()

    @around(layer_class, "__call__")
    def _(call: Any, layer: Any, *args: Any, **kwargs: Any) -> Any:
        kind = type(layer).__name__
        location = made_at.get(layer) if type(layer).__hash__ is not None else None
        state.active.append(Active(sys._getframe(), kind, location))
        state.failed = None
        try:
            outputs = call(layer, *args, **kwargs)
        except Exception:
            state.failed = state.failed or Operation(
                kind, location, kind, next(map(info_of, sampling.arrays(args)), None)
            )
            raise
        finally:
            state.active.pop()
        if state.stages is not None and not hasattr(layer, "layers"):
            tensors = tuple(map(info_of, sampling.arrays(outputs)))
            state.stages.append(Stage("", f"{layer.name} ({kind})", tensors, location))
        return outputs


def _describe(error: BaseException, raised: Raised) -> Raised:
    passed = (entry.tb_frame.f_code for link in failures.chain(error) for entry in frames.entries(link.__traceback__))
    inside = [code for code in passed if "keras" in code.co_filename]
    names = {code.co_name for code in inside}
    makes_layer = any(code.co_name == "__init__" and "layers" in Path(code.co_filename).parts for code in inside)
    symbolic = makes_layer or bool(names & _BUILDERS)
    in_layer = "__call__" in names or "__init__" in names
    return replace(raised, layer=state.failed if in_layer else None, building=raised.building or symbolic)
