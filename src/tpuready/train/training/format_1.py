"""Going on from a checkpoint of format 1, whose settings can be compared only with ones described in the same way."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import keras

from tpuready.train.training.checkpoints import Checkpoint
from tpuready.train.training.differences import Comparison
from tpuready.train.training.models import Models

_LAYER_OPTIONS = ("activation", "rate", "strides", "padding", "pool_size", "momentum", "epsilon", "scale", "offset")


def compare(saved: Mapping[str, Any], current: Mapping[str, Any]) -> Comparison:
    """Compare the settings that format 1 holds."""
    comparison = Comparison()
    comparison.add(saved, current, lenient=True)
    comparison.uncompared.append(
        "what the objective and the layers compute, the callbacks, the validation data, and the contents of files and "
        "streams, none of which a checkpoint of format 1 holds"
    )
    return comparison


def migrated(checkpoint: Checkpoint, callbacks: Mapping[str, Any]) -> Checkpoint:
    """Return the checkpoint with its callbacks' counters and best weights in the form of their state."""
    records, arrays = {}, dict(checkpoint.arrays)
    for key, counters in checkpoint.callbacks.items():
        state = dict(counters)
        if (best := arrays.pop(f"best_weights/{key}", None)) is not None:
            state["best_weights"] = {"list": [{"array": index} for index in range(len(best))]}
            arrays[f"callbacks/{key}"] = best
        if getattr(callbacks.get(key), "swap_on_epoch", False):  # Between two epochs the model held the averages.
            state["_ema_weights_in_model"] = not checkpoint.position.batch
        records[key] = {"state": state, "steers": False, "stopped": False}
    return replace(checkpoint, arrays=arrays, callbacks=records)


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


def describe_models(models: Models) -> str:
    """Return a digest of the variables' shapes and of the layers' kinds and plain options."""
    layers = [layer for member in models.members for layer in _layers(member)]
    shapes = [(tuple(variable.shape), variable.dtype, variable.trainable) for variable in models.variables]
    kinds = [
        (type(layer).__name__, layer.dtype_policy.name, describe({key: config.get(key) for key in _LAYER_OPTIONS}))
        for layer, config in zip(layers, map(_config, layers), strict=True)
    ]
    return hashlib.sha256(json.dumps([shapes, kinds], sort_keys=True).encode()).hexdigest()


def _layers(layer: Any) -> list[Any]:
    return [inner for part in layer.layers for inner in _layers(part)] if isinstance(layer, keras.Model) else [layer]


def _config(thing: Any) -> dict[str, Any]:
    try:
        return thing.get_config()
    except (AttributeError, NotImplementedError):
        return {}
