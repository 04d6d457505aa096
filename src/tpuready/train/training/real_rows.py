"""The stock layers that look across a batch, made to look at the real rows of all cores.

Keras's BatchNormalization can leave rows out or sum across cores, but not both, and only for a mask that reaches the
layer. So its `call`, and activity regularizers, are replaced while a step is traced. The model is left as it was.
"""

import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import keras
from keras import ops

from tpuready.records.errors import UsageError
from tpuready.train.training.runner import Cores

_LAYER = keras.layers.BatchNormalization
_stock_call = _LAYER.call
_SUMS_OF_ELEMENTS = keras.regularizers.L1 | keras.regularizers.L2 | keras.regularizers.L1L2
_batch: ContextVar[tuple[Any, Cores] | None] = ContextVar("batch", default=None)
# MirroredStrategy traces each replica in a thread of its own, and they enter and leave in turns.
_lock = threading.Lock()
_tracing = 0
_undo = ExitStack()


@contextmanager
def over_real_rows(layers: Iterable[Any], mask: Any, cores: Cores) -> Iterator[None]:
    """Make batch statistics, and the activity penalties of `layers`, count the rows that `mask` (batch,) marks."""
    global _tracing
    token = _batch.set((mask, cores))
    with _lock:
        if not _tracing:
            _replace(_LAYER, "call", _call)
            for layer in layers:
                if isinstance(regularizer := layer.activity_regularizer, _SUMS_OF_ELEMENTS):
                    _replace(layer, "activity_regularizer", partial(_activity, regularizer))
        _tracing += 1
    try:
        yield
    finally:
        _batch.reset(token)
        with _lock:
            _tracing -= 1
            if not _tracing:
                _undo.close()


def _replace(owner: Any, name: str, value: Any) -> None:
    _undo.callback(setattr, owner, name, getattr(owner, name))
    setattr(owner, name, value)


def _activity(regularizer: Any, outputs: Any) -> Any:
    """Return the penalty of the real rows, scaled for Keras's division by the number of all rows."""
    batch = _batch.get()
    if batch is None or tuple(outputs.shape[:1]) != tuple(batch[0].shape):
        return regularizer(outputs)
    real, cores = batch
    penalty = regularizer(outputs * ops.reshape(ops.cast(real, outputs.dtype), (-1,) + (1,) * (outputs.ndim - 1)))
    return penalty * ops.cast(
        real.shape[0] * cores.count / cores.sum(ops.sum(ops.cast(real, "float32"))), penalty.dtype
    )


def _call(self: Any, inputs: Any, training: bool | None = None, mask: Any = None) -> Any:
    batch = _batch.get()
    if batch is None or not (training and self.trainable):
        return _stock_call(self, inputs, training=training, mask=mask)
    real, cores = batch
    if getattr(self, "renorm", False):
        if cores.count > 1 and not self.synchronized:
            raise UsageError(f"layer {self.name} has renorm=True, so it needs synchronized=True on TensorFlow")
        return _stock_call(self, inputs, training=training, mask=mask)

    inputs = ops.cast(inputs, keras.backend.result_type(inputs.dtype, "float32"))
    mean, variance = _moments(ops.moveaxis(inputs, self.axis, -1), real, mask, cores)
    for moving, value in ((self.moving_mean, mean), (self.moving_variance, variance)):
        moving.assign(ops.cast(moving, value.dtype) * self.momentum + value * (1 - self.momentum))
    offset = ops.cast(self.beta, inputs.dtype) if self.center else None
    scale = ops.cast(self.gamma, inputs.dtype) if self.scale else None
    outputs = ops.batch_normalization(inputs, mean, variance, self.axis, offset, scale, self.epsilon)
    return ops.cast(outputs, self.compute_dtype)


def _moments(inputs: Any, real: Any, mask: Any, cores: Cores) -> tuple[Any, Any]:
    """Return the mean and variance (channels,) of `inputs` (batch, ..., channels) under a row and a Keras mask."""
    rows, channels = ops.shape(inputs)[0], inputs.shape[-1]
    # After a concatenation or a reshape of the batch axis nobody knows which rows are the repeats, so all count.
    known = inputs.shape[0] == real.shape[0]
    weight = ops.cast(real, inputs.dtype)[:, None] if known else ops.ones((rows, 1), inputs.dtype)
    inputs = ops.reshape(inputs, (rows, -1, channels))
    share = weight
    if mask is not None:
        kept = ops.reshape(ops.cast(mask, "bool"), (rows, -1, 1))
        inputs = ops.where(kept, inputs, 0.0)
        share = weight * ops.mean(ops.cast(kept, inputs.dtype), axis=1)
    # Averaging each row first leaves the row mask next to nothing to multiply.
    sums = [ops.sum(ops.mean(power, axis=1) * weight, axis=0) for power in (inputs, ops.square(inputs))]
    total = cores.sum(ops.concatenate([*sums, ops.sum(share, axis=0)]))
    mean, square = (ops.divide_no_nan(total[start : start + channels], total[-1]) for start in (0, channels))
    return mean, ops.maximum(square - ops.square(mean), 0.0)
