"""What a checkpoint keeps of callbacks, so that they go on as if the run had never stopped.

An attribute that changes during the run is state, and is restored. The others are settings. Those are compared for a
callback that steers the run, which a logger does not: one that changed a learning rate, or that ended the run.
"""

import inspect
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import keras
from keras.callbacks import Callback, CSVLogger, History, LambdaCallback, SwapEMAWeights

from tpuready.train.training.attributes import fingerprints, restore_attribute, stored_attribute
from tpuready.train.training.checkpoints import Checkpoint
from tpuready.train.training.describing import describe, with_attributes
from tpuready.train.training.differences import Comparison

_STEERING = keras.callbacks.LearningRateScheduler | keras.callbacks.ReduceLROnPlateau | SwapEMAWeights
_UNSEEN = ("verbose", "params")


@dataclass
class _Watched:
    callback: Any
    settings: dict[str, Any]
    steers: bool
    stopped: bool = False
    at_start: dict[str, Any] = field(default_factory=dict)
    changed: set[str] = field(default_factory=set)


class CallbackStates:
    """The callbacks of one call of `fit`, each under its class and its number among those of that class."""

    def __init__(self, listed: Sequence[Any], rates: Sequence[Any]) -> None:
        """`rates` are the variables that hold the learning rates."""
        self._rates = rates
        self._seen: Any = None
        kinds = [type(callback).__name__ for callback in listed]
        self._watched = {
            f"{kind}-{kinds[:at].count(kind)}": _Watched(callback, _settings(callback), isinstance(callback, _STEERING))
            for at, (kind, callback) in enumerate(zip(kinds, listed, strict=True))
        }

    def callbacks(self) -> dict[str, Any]:
        """Return the callbacks by their keys."""
        return {key: watched.callback for key, watched in self._watched.items()}

    def witnessed(self) -> list[Any]:
        """Return the callbacks, each followed by one that sees what it did."""
        pairs = ((watched.callback, _Witness(self, watched)) for watched in self._watched.values())
        return [_Witness(self, None), *(callback for pair in pairs for callback in pair)] if self._watched else []

    def observe(self, watched: _Watched | None, stopped: bool) -> None:
        """Note whether the callback that has just run changed a learning rate or ended the run."""
        before, self._seen = self._seen, ([float(rate.numpy()) for rate in self._rates], stopped)
        if watched is not None:
            watched.steers |= before[0] != self._seen[0]
            watched.stopped |= stopped and not before[1]

    def begin(self) -> None:
        """Note the attributes as `on_train_begin` has left them."""
        for watched in self._watched.values():
            watched.at_start = fingerprints(watched.callback)
            if isinstance(watched.callback, SwapEMAWeights):
                # In what it takes for the last epoch it drops the trained weights, which more epochs would need.
                watched.callback.set_params(watched.callback.params | {"epochs": math.inf})

    def finish(self, epochs: int) -> None:
        """Take the averages out of the model again after the last epoch, so that the optimizer ends with them."""
        for watched in self._watched.values():
            if isinstance(watched.callback, SwapEMAWeights):
                SwapEMAWeights.on_epoch_begin(watched.callback, epochs)

    def record(self) -> tuple[dict[str, dict[str, Any]], dict[str, list[Any]]]:
        """Return the `callbacks` of a checkpoint, and the groups of arrays that they refer to."""
        records, groups = {}, {}
        for key, watched in self._watched.items():
            callback, arrays = watched.callback, list[Any]()
            now = {} if isinstance(callback, History) else fingerprints(callback)
            watched.changed |= {name for name in now if now[name] != watched.at_start.get(name)}
            state = {
                name: stored_attribute(vars(callback)[name], arrays) for name in sorted(watched.changed & set(now))
            }
            watched.settings = _steady(watched.settings, _settings(callback))
            records[key] = {"state": state, "steers": watched.steers, "stopped": watched.stopped}
            if watched.steers or watched.stopped:
                records[key]["settings"] = watched.settings
            if isinstance(callback, CSVLogger):
                records[key]["bytes"] = _size(callback.filename)
            if arrays:
                groups[f"callbacks/{key}"] = arrays
        return records, groups

    def compare(self, saved: Mapping[str, Mapping[str, Any]], comparison: Comparison) -> None:
        """Compare the callbacks that steer the run with those that did."""
        left = dict(self._watched)
        for key, record in saved.items():
            if not record["steers"]:
                continue
            kind = key.rpartition("-")[0]
            alike = [other for other in left if other.rpartition("-")[0] == kind]
            same = [other for other in alike if _agree(record["settings"], left[other].settings)]
            if not alike:
                comparison.differences.append(f"it had the callback {kind}")
                continue
            watched = left.pop((same or alike)[0])
            comparison.add(record["settings"], watched.settings, kind, lenient=True)
            watched.steers, watched.settings = True, record["settings"]
        kinds = {type(watched.callback).__name__: watched for watched in left.values()}
        comparison.differences += [f"it had no callback {kind}" for kind, watched in kinds.items() if watched.steers]
        if unknown := [kind for kind, watched in kinds.items() if _has_own_code(watched.callback)]:
            comparison.uncompared.append(f"the callback {' and '.join(unknown)}")

    def stopper(self, saved: Mapping[str, Mapping[str, Any]]) -> str | None:
        """Name the callback that ended the stored run, if it is still there with the same settings."""
        records = {key: record for key, record in saved.items() if record["stopped"]}
        if not records:
            return "a callback" if set(saved) <= set(self._watched) else None
        for key, record in records.items():
            if any(_agree(record["settings"], watched.settings) for watched in self._watched.values()):
                return key.rpartition("-")[0]
        return None

    def restore(self, checkpoint: Checkpoint) -> None:
        """Give the callbacks back their state."""
        for key, watched in self._watched.items():
            for name, value in checkpoint.callbacks.get(key, {}).get("state", {}).items():
                restore_attribute(watched.callback, name, value, checkpoint.arrays.get(f"callbacks/{key}", []))
                watched.changed.add(name)

    def replay(self, checkpoint: Checkpoint, renamed: Mapping[str, str], history: Any) -> None:
        """Bring the histories and the CSV files to the checkpoint's finished epochs."""
        position = checkpoint.position
        readers = {id(history): history}
        for key, callback in self.callbacks().items():
            if isinstance(callback, CSVLogger):
                callback.keys = callback.keys and [renamed.get(name, name) for name in callback.keys]
                _drop_unsaved_line(callback, checkpoint.callbacks.get(key, {}).get("bytes"), position.epoch)
            if isinstance(callback, History) or (isinstance(callback, CSVLogger) and not _size(callback.filename)):
                readers[id(callback)] = callback
        for epoch, logs in enumerate(position.history, position.epoch - len(position.history)):
            for reader in readers.values():
                reader.on_epoch_end(epoch, logs)


class _Witness(Callback):
    def __init__(self, states: CallbackStates, watched: _Watched | None) -> None:
        super().__init__()
        self._states, self._watched = states, watched

    def _observe(self, *_: Any, **__: Any) -> None:
        self._states.observe(self._watched, bool(self.model.stop_training))

    on_train_begin = on_epoch_begin = on_epoch_end = on_train_batch_begin = on_train_batch_end = _observe


def _has_own_code(callback: Any) -> bool:
    return isinstance(callback, LambdaCallback) or not type(callback).__module__.startswith(("keras.", "tpuready."))


def _settings(callback: Any) -> dict[str, Any]:
    if _has_own_code(callback):
        return with_attributes(callback, without=_UNSEEN)
    names = [name for name in inspect.signature(type(callback)).parameters if name not in _UNSEEN]
    given = {name: vars(callback).get(name) for name in names}
    if given.get("min_delta"):
        given["min_delta"] = abs(callback.min_delta)  # Some versions of Keras turn it round.
    return {"class": type(callback).__name__, **describe(given)}


def _steady(earlier: Mapping[str, Any], now: Mapping[str, Any]) -> dict[str, Any]:
    """Return what two descriptions have in common."""
    common = {}
    for key, value in earlier.items():
        if isinstance(value, Mapping) and isinstance(now.get(key), Mapping):
            common[key] = _steady(value, now[key])
        elif key in now and value == now[key]:
            common[key] = value
    return common


def _agree(saved: Mapping[str, Any], current: Mapping[str, Any]) -> bool:
    comparison = Comparison()
    comparison.add(saved, current, lenient=True)
    return not comparison.differences and set(saved) <= set(current)


def _size(path: str) -> int | None:
    return os.path.getsize(path) if os.path.isfile(path) else None


def _drop_unsaved_line(logger: Any, size: int | None, epoch: int) -> None:
    """Remove the line of an epoch that was logged but not saved, and that will be logged again."""
    if size is not None and (_size(logger.filename) or 0) > size:
        with open(logger.filename, "rb+") as file:
            file.seek(size)
            added = file.read().splitlines()
            if len(added) <= 1 + (size == 0) and added[-1].startswith(f"{epoch}{logger.sep}".encode()):
                file.truncate(size)
                logger.append_header = size == 0
