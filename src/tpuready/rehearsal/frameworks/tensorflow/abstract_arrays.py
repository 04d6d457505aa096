"""Abstract variables in TensorFlow: past the limit, Keras's initializers and an optimizer's zeros draw nothing."""

import ctypes
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tpuready.rehearsal.abstract_arrays.pages import Pages
from tpuready.rehearsal.abstract_arrays.weights import LARGE_BYTES, Weights
from tpuready.rehearsal.frameworks.tensorflow import internals
from tpuready.rehearsal.session import Session


def install(session: Session, keras: Any) -> None:
    """Patch one version of Keras."""
    session.part(Pages).finders[tf.Variable] = lambda variable: internals.memory_of(variable).ctypes.data

    def draw(original: Any, initializer: Any, shape: Any, dtype: Any = None, **options: Any) -> Any:
        return _drawn(session, shape, dtype, lambda: original(initializer, shape, dtype, **options))

    public = (kind for kind in vars(keras.initializers).values() if isinstance(kind, type))
    for owner in dict.fromkeys(base for kind in public for base in kind.__mro__ if "__call__" in vars(base)):
        session.patcher.around(owner, "__call__")(draw)


def watch_slots(session: Session, keras: Any) -> None:
    """The optimizers of Keras 2 make their state without an initializer."""

    @session.patcher.around(keras.optimizers.Optimizer, "add_variable_from_reference")
    def _(add: Any, optimizer: Any, model_variable: Any, variable_name: str, *args: Any, **options: Any) -> Any:
        if not args and not options:
            options["initial_value"] = _drawn(session, model_variable.shape, model_variable.dtype, lambda: None)
        return add(optimizer, model_variable, variable_name, *args, **options)


def _drawn(session: Session, shape: Any, dtype: Any, draw: Callable[[], Any]) -> Any:
    if not tf.executing_eagerly() or not all(isinstance(size, int) for size in shape):
        return draw()
    kind = tf.as_dtype(dtype or tf.float32)
    size = math.prod(shape) * kind.size
    if size < LARGE_BYTES or session.part(Weights).have_room(size, size):
        return draw()
    # DLPack takes neither a read-only array nor every type. TensorFlow never writes into memory that is not its own.
    pages = session.part(Pages).zeros((size,), np.dtype(np.uint8))
    raw = np.ctypeslib.as_array(ctypes.cast(pages.ctypes.data, ctypes.POINTER(ctypes.c_uint8)), (size,))
    shared = tf.experimental.dlpack.from_dlpack(raw.__dlpack__())
    return tf.reshape(tf.bitcast(tf.reshape(shared, (-1, kind.size)), kind), shape)
