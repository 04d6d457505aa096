"""The user's per-example loss: what it is given, what it may return, and the one for an ordinary supervised model."""

import copy
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from tpuready.records.errors import UsageError
from tpuready.records.units import shape_text
from tpuready.train.training.rows import Rows


@dataclass(frozen=True)
class Examples:
    """The batch that an objective is given."""

    x: Any
    y: Any
    training: bool
    seed: Any
    """For `keras.random`: it gives new numbers at every draw, on every core, and is saved in checkpoints."""
    size: int
    """The number of rows of `x`."""


class Terms(NamedTuple):
    """An objective's result."""

    values: dict[str, Any]
    """Per-example values by name, each (batch, ...)."""
    predictions: Any = None
    counted: Any = None
    """1 where a value counts and 0 where a Keras mask hides it; None if all count."""


Objective = Callable[[Examples], Any]


def read_terms(result: Any, size: int) -> Terms:
    """Check what an objective returned: values, a dict of them, or either in a pair with predictions."""
    if isinstance(result, tuple) and not isinstance(result, Terms) and len(result) != 2:
        raise UsageError("an objective returns losses, or a pair (losses, predictions); name several in a dict")
    terms = result if isinstance(result, Terms) else Terms(*result) if isinstance(result, tuple) else Terms(result)
    values = dict(terms.values) if isinstance(terms.values, Mapping) else {"loss": terms.values}
    for name, value in values.items():
        shape = tuple(value.shape) if hasattr(value, "shape") else ()
        if not shape or shape[0] not in (size, None):
            raise UsageError(
                f"{name!r} must have one value for each of the {size} examples, but its shape is {shape_text(shape)}; "
                "do not sum or average over the batch, which the trainer does"
            )
    return terms._replace(values=values)


class Supervised:
    """The objective `loss(y, model(x))`."""

    def __init__(self, model: Any, loss: Any) -> None:
        if isinstance(loss, list | tuple | Mapping):
            raise UsageError("loss takes one loss; for several outputs, write an objective that adds them up")
        self.loss = loss
        self._model = model
        self._loss = _unreduced(loss)
        sparse = isinstance(self._loss, keras.losses.SparseCategoricalCrossentropy)
        self._options = self._loss.get_config() if sparse else {}
        self._sparse = sparse or "sparse_categorical" in self._loss.name
        self._classes: int | None = None

    def __call__(self, batch: Examples) -> Terms:
        if batch.y is None:
            raise UsageError("the loss needs targets, but the data has none; without targets, write an objective")
        predictions = self._model(batch.x, training=batch.training)
        values = self._loss(batch.y, predictions)
        if self._sparse:
            self._classes = predictions.shape[self._options.get("axis", -1)]
        # A loss of all ones comes back with zeros wherever Keras applied a mask.
        counted = _Function(lambda *_: ops.ones_like(values), "counted")(batch.y, predictions)
        if (ignored := self._options.get("ignore_class")) is not None:
            counted *= ops.reshape(ops.cast(ops.cast(batch.y, "int32") != ignored, counted.dtype), ops.shape(counted))
        return Terms({"loss": values}, predictions, counted)

    def check_labels(self, rows: Rows) -> None:
        """Refuse class numbers that the model has no output for, which XLA would not notice."""
        if self._classes is None or not isinstance(rows.y, np.ndarray):
            return
        wrong = rows.y[(rows.y < 0) | (rows.y >= self._classes)]
        if wrong.size and (wrong := wrong[wrong != self._options.get("ignore_class")]).size:
            raise UsageError(f"the label {wrong[0]} is out of range: the model has {self._classes} classes")


class _Function(keras.losses.Loss):
    def __init__(self, function: Callable[[Any, Any], Any], name: str) -> None:
        super().__init__(name=name, reduction=None)
        self._function = function

    def call(self, y: Any, predictions: Any) -> Any:
        return self._function(*same_rank(y, predictions))


def function_name(function: Any) -> str:
    """Return a function's name such that TensorFlow takes it for a scope, which "<lambda>" and "_loss" are not."""
    name = getattr(function, "__name__", type(function).__name__)
    return re.sub(r"\W", "_", name, flags=re.ASCII).strip("_") or "function"


def same_rank(first: Any, second: Any) -> tuple[Any, Any]:
    """Even out a last axis of 1 as `compile` does, lest (batch,) and (batch, 1) broadcast to (batch, batch)."""
    if not hasattr(first, "shape") or not hasattr(second, "shape"):
        return first, second
    if len(first.shape) > len(second.shape):
        return same_rank(second, first)[::-1]
    if len(second.shape) != len(first.shape) + 1 or second.shape[-1] != 1:
        return first, second
    return (first[:, None], second) if len(first.shape) == 1 else (first, second[..., 0])


def _unreduced(identifier: Any) -> Any:
    loss = keras.losses.get(identifier)
    if not isinstance(loss, keras.losses.Loss):
        return _Function(loss, function_name(loss))
    if loss.reduction in ("sum", "mean_with_sample_weight"):
        raise UsageError(f'the trainer averages over the examples; drop reduction="{loss.reduction}" from the loss')
    loss = copy.copy(loss)
    loss.reduction = None
    return loss
