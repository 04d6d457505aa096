"""Keras metrics as plain tensors that go in and out of a step, and in which filled rows have no weight."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import keras
from keras import ops

from tpuready.records.errors import UsageError
from tpuready.train.training.models import is_stock
from tpuready.train.training.objective import function_name, same_rank
from tpuready.train.training.rows import arrays_in
from tpuready.train.training.runner import Cores


class Metrics:
    """A list of Keras metrics, given as objects, functions or names."""

    def __init__(self, identifiers: Sequence[Any]) -> None:
        self._identifiers = list(identifiers)
        self.objects: list[Any] = []

    def build(self, y: Any, predictions: Any, mask: Any) -> None:
        """Choose the metrics for these shapes, and let them create their variables."""
        if self._identifiers and (y is None or predictions is None):
            raise UsageError("metrics need targets, and an objective that returns (losses, predictions)")
        self.objects = [_resolve(identifier, y, predictions) for identifier in self._identifiers]
        names = [metric.name for metric in self.objects]
        if twice := [name for name in names if names.count(name) > 1]:
            raise UsageError(f"two metrics are named {twice[0]!r}, so one would hide the other")
        for metric in self.objects:
            metric.update_state(y, predictions, sample_weight=_weights(metric, y, predictions, mask))

    def start(self) -> list[Any]:
        """Return the state before the first batch, as NumPy arrays."""
        return [ops.convert_to_numpy(value) for metric in self.objects for value in metric.stateless_reset_state()]

    def update(self, state: Sequence[Any], y: Any, predictions: Any, mask: Any, cores: Cores) -> list[Any]:
        """Return `state` with this batch of all cores added."""
        updated = []
        for metric, own in self._split(state):
            weights = _weights(metric, y, predictions, mask)
            updated += metric.stateless_update_state(own, y, predictions, sample_weight=weights)
        if cores.count == 1 or not updated:
            return updated
        added = cores.sum([ops.cast(new - old, "float32") for new, old in zip(updated, state, strict=True)])
        return [old + ops.cast(more, old.dtype) for old, more in zip(state, added, strict=True)]

    def results(self, state: Sequence[Any]) -> dict[str, Any]:
        """Return the metrics' values by name."""
        results: dict[str, Any] = {}
        for metric, own in self._split(state):
            result = metric.stateless_result(own)
            results |= result if isinstance(result, Mapping) else {metric.name: result}
        return results

    def outline(self, y: Any, predictions: Any) -> list[Any]:
        """Return the values of the metrics that were given as the user's own functions."""
        functions = (each for each in self._identifiers if callable(each) and not isinstance(each, keras.Metric | type))
        return [function(*same_rank(y, predictions)) for function in functions if not is_stock(function)]

    def given(self) -> list[Any]:
        """Return the metrics as they were given."""
        return list(self._identifiers)

    def are_opaque(self) -> bool:
        """Say whether a metric is an object with code of the user's, which need not heed the weights of its rows."""
        pairs = zip(self._identifiers, self.objects, strict=True)
        wrapper = keras.metrics.MeanMetricWrapper
        return any(not is_stock(metric) or type(given) is wrapper for given, metric in pairs)

    def _split(self, state: Sequence[Any]) -> Iterator[tuple[Any, list[Any]]]:
        values = iter(state)
        return ((metric, [next(values) for _ in metric.variables]) for metric in self.objects)


def _resolve(identifier: Any, y: Any, predictions: Any) -> Any:
    if identifier in ("accuracy", "acc"):
        if predictions.shape[-1] == 1 or len(predictions.shape) == 1:
            return keras.metrics.BinaryAccuracy(name=identifier)
        if len(y.shape) < len(predictions.shape) or y.shape[-1] == 1:
            return keras.metrics.SparseCategoricalAccuracy(name=identifier)
        return keras.metrics.CategoricalAccuracy(name=identifier)
    metric = keras.metrics.get(identifier)
    if not isinstance(metric, keras.metrics.Metric):
        metric = keras.metrics.MeanMetricWrapper(partial(_for_each_row, metric), function_name(metric))
    if isinstance(identifier, str):
        metric.name = identifier
    return metric


def _for_each_row(function: Any, y: Any, predictions: Any) -> Any:
    """Call a metric's function; one value for the whole batch counts for each of its rows."""
    values = function(*same_rank(y, predictions))
    return (
        values if len(getattr(values, "shape", ())) else ops.broadcast_to(values, arrays_in(predictions)[0].shape[:1])
    )


def _weights(metric: Any, y: Any, predictions: Any, mask: Any) -> Any:
    """Shape the row mask as this family of metrics broadcasts it."""
    weights = ops.cast(mask, "float32")
    if not hasattr(y, "shape") or not hasattr(predictions, "shape"):
        return weights
    if isinstance(metric, keras.metrics.IoU):
        shape = tuple(y.shape if metric.sparse_y_true else y.shape[:-1])
        return ops.broadcast_to(ops.reshape(ops.cast(mask, metric.dtype), (-1,) + (1,) * (len(shape) - 1)), shape)
    if hasattr(metric, "thresholds"):
        return ops.reshape(weights, (-1,) + (1,) * (len(predictions.shape) - 1))
    return weights[:, None] if isinstance(metric, keras.metrics.Mean) and len(predictions.shape) > 2 else weights
