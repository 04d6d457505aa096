"""An object's plain attributes as JSON and arrays, which need no pickle to be read back."""

from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import keras
import numpy as np

from tpuready.train.training.checksums import checksum

_CONTAINERS = {kind.__name__: kind for kind in (list, tuple, set, deque)}
_SAMPLED_BYTES = 2**24  # A callback may hold a whole validation set.


def fingerprints(owner: Any) -> dict[str, Any]:
    """Return, for each attribute that can be stored, something that changes with it."""
    found = {}
    for name, value in vars(owner).items():
        arrays: list[Any] = []
        with suppress(TypeError, ValueError, RecursionError):
            found[name] = repr(stored_attribute(value, arrays)), [checksum(array, _SAMPLED_BYTES) for array in arrays]
    return found


def stored_attribute(value: Any, arrays: list[Any]) -> Any:
    """Return a variable, or a nest of numbers, strings and arrays, as JSON that refers to `arrays`; else TypeError."""
    if hasattr(type(value), "assign") and hasattr(type(value), "numpy"):
        return {"variable": _stored(np.asarray(value.numpy()), arrays)}
    if isinstance(value, np.random.Generator):
        return {"generator": _stored(value.bit_generator.state, arrays)}
    return _stored(value, arrays)


def restore_attribute(owner: Any, name: str, stored: Any, arrays: Sequence[Any]) -> None:
    """Set an attribute, within the object that it holds if it can be, since the program may hold that too."""
    current, value = vars(owner).get(name), _loaded(stored, arrays)
    if isinstance(stored, dict) and "variable" in stored and current is not None:
        current.assign(value)
    elif isinstance(current, np.random.Generator):
        current.bit_generator.state = value
    elif isinstance(current, dict | set) and isinstance(current, type(value)):
        current.clear()
        current.update(value)
    elif isinstance(current, list | deque) and isinstance(current, type(value)):
        current.clear()
        current.extend(value)
    else:
        setattr(owner, name, value)


def _stored(value: Any, arrays: list[Any]) -> Any:
    if isinstance(value, np.ndarray | np.generic) or (keras.ops.is_tensor(value) and not hasattr(value, "assign")):
        if (array := np.asarray(value)).dtype.hasobject:
            raise TypeError
        arrays.append(array)
        return {"number" if isinstance(value, np.generic) else "array": len(arrays) - 1}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, dict):
        return {"dict": [[_stored(key, arrays), _stored(item, arrays)] for key, item in value.items()]}
    if type(value) in _CONTAINERS.values():
        return {type(value).__name__: [_stored(item, arrays) for item in value]}
    raise TypeError


def _loaded(stored: Any, arrays: Sequence[Any]) -> Any:
    if not isinstance(stored, dict):
        return stored
    [(kind, content)] = stored.items()
    if kind in ("array", "number"):
        return np.array(arrays[content]) if kind == "array" else arrays[content][()]
    if kind == "dict":
        return {_loaded(key, arrays): _loaded(item, arrays) for key, item in content}
    return (
        _CONTAINERS[kind](_loaded(item, arrays) for item in content)
        if kind in _CONTAINERS
        else _loaded(content, arrays)
    )
