"""What makes two runs the same run, so that one never continues from the other's checkpoint."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tpuready.records.errors import UsageError

# A fixed list, so that a new option in Keras does not disown every checkpoint.
_LAYER_OPTIONS = ("activation", "rate", "strides", "padding", "pool_size", "momentum", "epsilon", "scale", "offset")


def describe(thing: Any) -> Any:
    """Describe an optimizer, loss, metric or function as JSON, without the names that Keras numbers as it goes."""
    if thing is None or isinstance(thing, str | bool | int | float):
        return thing
    if isinstance(thing, Mapping):
        return {str(key): describe(value) for key, value in thing.items() if key != "name"}
    if isinstance(thing, list | tuple):
        return [describe(item) for item in thing]
    if hasattr(thing, "item") and getattr(thing, "shape", None) == ():
        return thing.item()
    return {"class": getattr(thing, "__name__", type(thing).__name__), **describe(_config(thing))}


def describe_models(layers: list[Any], variables: list[Any]) -> str:
    """Return a digest of the variables' shapes and of the layers' kinds and plain options."""
    shapes = [(tuple(variable.shape), variable.dtype, variable.trainable) for variable in variables]
    kinds = [
        (type(layer).__name__, layer.dtype_policy.name, describe({key: config.get(key) for key in _LAYER_OPTIONS}))
        for layer, config in zip(layers, map(_config, layers), strict=True)
    ]
    return hashlib.sha256(json.dumps([shapes, kinds], sort_keys=True).encode()).hexdigest()


def require_same(saved: Mapping[str, Any], current: Mapping[str, Any], folder: Path) -> None:
    """Refuse to continue a run with other settings, naming the first few."""
    if changes := list(_differences(saved, json.loads(json.dumps(current)))):
        raise UsageError(
            f"{folder} holds a run with other settings ({'; '.join(changes[:3])}); "
            "use those settings, or another folder"
        )


def _differences(saved: Any, current: Any, name: str = "") -> Iterator[str]:
    if isinstance(saved, Mapping) and isinstance(current, Mapping):
        # An option on one side only comes from another version of Keras or of tpuready.
        for key in (key for key in current if key in saved):
            yield from _differences(saved[key], current[key], f"{name}.{key}" if name else key)
    elif saved != current:
        short = max(len(str(saved)), len(str(current))) < 50
        yield f"{name} was {saved}, now {current}" if short else f"{name} differs"


def _config(thing: Any) -> dict[str, Any]:
    try:
        return thing.get_config()
    except (AttributeError, NotImplementedError):
        return {}
