"""Keras callbacks around the trainer's loops."""

import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np

from tpuready.records.errors import UsageError
from tpuready.train.training.computation import Computation

# What EarlyStopping, ReduceLROnPlateau and ModelCheckpoint remember between epochs.
_REMEMBERED = ("wait", "best", "best_epoch", "stopped_epoch", "cooldown_counter")
_RISING = re.compile("Accuracy|AUC|Precision|Recall|Sensitivity|Score|IoU|Similarity|Correlation|True")
_FALLING = re.compile("Error|Crossentropy|Hinge|Divergence|Poisson|False")


class Callbacks:
    """The user's callbacks and the progress bar, for one phase: "train", "test" or "predict"."""

    def __init__(self, computation: Computation, listed: Sequence[Any] | None, verbose: Any, **params: Any) -> None:
        self._listed = list(listed or ())
        if any(isinstance(callback, keras.callbacks.BackupAndRestore) for callback in self._listed):
            raise UsageError("pass checkpoints=FOLDER to fit in place of BackupAndRestore")
        params["verbose"] = (1 if sys.stdout.isatty() else 2) if verbose == "auto" else verbose
        for callback in self._listed:
            if getattr(callback, "mode", None) == "auto" and isinstance(getattr(callback, "monitor", None), str):
                callback.mode = _direction(callback.monitor.removeprefix("val_"), computation)
        self.model = _ModelView(computation)
        self.hooks = keras.callbacks.CallbackList(self._listed, add_history=True, model=self.model, **params)
        # Apart from the others, because it can show a step late and so never makes the device wait.
        self.bar = keras.callbacks.ProgbarLogger() if params["verbose"] else keras.callbacks.Callback()
        self.bar.set_params(params)
        self.verbose: int = params["verbose"]

    def watch_batches(self, phase: str) -> bool:
        """Say whether any callback has a hook for single batches, and so needs the weights after each."""
        hooks = [f"on_{phase}_batch_begin", f"on_{phase}_batch_end"]
        hooks += ["on_batch_begin", "on_batch_end"] if phase == "train" else []
        return any(
            getattr(getattr(callback, hook), "__func__", None) is not getattr(keras.callbacks.Callback, hook)
            for callback in self._listed
            for hook in hooks
        )

    def state(self) -> tuple[dict[str, dict[str, Any]], dict[str, list[Any]]]:
        """Return the callbacks' counters, and the best weights of those that keep them."""
        counters, weights = {}, {}
        for key, callback in self._keyed().items():
            found = {name: getattr(callback, name, None) for name in _REMEMBERED}
            counters[key] = {name: plain(value) for name, value in found.items() if np.isscalar(value)}
            if getattr(callback, "best_weights", None) is not None:
                weights[f"best_weights/{key}"] = list(callback.best_weights)
        return counters, weights

    def restore(self, counters: Mapping[str, Mapping[str, Any]], arrays: Mapping[str, list[Any]]) -> None:
        """Give the callbacks back what `state` returned."""
        for key, callback in self._keyed().items():
            for name, value in counters.get(key, {}).items():
                setattr(callback, name, value)
            if f"best_weights/{key}" in arrays:
                callback.best_weights = arrays[f"best_weights/{key}"]

    def _keyed(self) -> dict[str, Any]:
        """Key each callback by its class, so that adding a logger does not move the others."""
        kinds = [type(callback).__name__ for callback in self._listed]
        return {f"{kind}-{kinds[:at].count(kind)}": self._listed[at] for at, kind in enumerate(kinds)}


def plain(value: Any) -> Any:
    """Return a tensor as a Python number, or as a list of them."""
    return np.asarray(value).tolist()


def _direction(name: str, computation: Computation) -> str:
    """Say whether a logged value should rise or fall, which Keras finds out only from a compiled model."""
    kind = "".join(type(metric).__name__ for metric in computation.metrics.objects if metric.name == name)
    return "min" if name in computation.names or _FALLING.search(kind) else "max" if _RISING.search(kind) else "auto"


class _ModelView:
    """What a callback sees as `self.model`: the user's model, left uncompiled, with the trainer's optimizer."""

    def __init__(self, computation: Computation) -> None:
        members = computation.models.members
        self._model = members[0] if len(members) == 1 else _Together(members)
        self.optimizer = next(iter(computation.models.optimizers.values()))
        self.stop_training = False
        self.history: Any = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._model(*args, **kwargs)


class _Together(keras.Model):
    """Several models as one, so that callbacks can get, set and save all their weights."""

    def __init__(self, members: list[Any]) -> None:
        super().__init__(name="models")
        self.members = list(members)
        self.built = True
