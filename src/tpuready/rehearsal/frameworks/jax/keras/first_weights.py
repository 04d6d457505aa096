"""Keras's first weights, drawn with NumPy.

XLA would compile a generator for each shape, which takes longer than all the rest of a check. The values follow the
initializer's distribution and its seed, but are not the ones that JAX would draw.
"""

import math
import threading
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from tpuready.rehearsal.abstract_arrays.pages import Pages
from tpuready.rehearsal.abstract_arrays.weights import LARGE_BYTES, Weights
from tpuready.rehearsal.frameworks.jax import internals
from tpuready.rehearsal.frameworks.jax.tracing import placeholders
from tpuready.rehearsal.frameworks.keras import internals as keras_internals
from tpuready.rehearsal.session import Session

_DTYPES = ("float32", "bfloat16", "float16")
_DRAWING = ("RandomNormal", "TruncatedNormal", "RandomUniform", "VarianceScaling")
"""The initializers that return one call of Keras's `random` as it is."""
_TRUNCATION = 2


class _Random(threading.local):
    """Stands in for the module that the initializers draw from, and uses NumPy while `is_on`."""

    is_on = False

    def __init__(self, real: Any) -> None:
        self._real = real

    def __getattr__(self, name: str) -> Any:
        return _DRAWS[name] if self.is_on else getattr(self._real, name)


def _uniform(shape: Any, minval: Any = 0.0, maxval: Any = 1.0, dtype: Any = None, seed: int = 0) -> Any:
    return _scaled(_generator(seed).random(shape, np.float32), maxval - minval, minval)


def _normal(shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = None, seed: int = 0) -> Any:
    return _scaled(_generator(seed).standard_normal(shape, np.float32), stddev, mean)


def _truncated_normal(shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = None, seed: int = 0) -> Any:
    generator = _generator(seed)
    values = generator.standard_normal(math.prod(shape), np.float32)
    outside = np.flatnonzero(np.abs(values) > _TRUNCATION)
    while outside.size:
        values[outside] = generator.standard_normal(outside.size, np.float32)
        outside = outside[np.abs(values[outside]) > _TRUNCATION]
    return _scaled(values.reshape(shape), stddev, mean)


def _generator(seed: int) -> Any:
    return np.random.default_rng(seed % 2**32)


def _scaled(values: Any, factor: Any, offset: Any) -> Any:
    values *= factor
    values += offset
    return values


_DRAWS: dict[str, Callable[..., Any]] = {"uniform": _uniform, "normal": _normal, "truncated_normal": _truncated_normal}


def install(session: Session, keras: Any) -> None:
    """Serve Keras's plain initializers, for variables that every core holds whole. All else is left to Keras."""
    variable_class, weights = keras_internals.Variable, session.part(Weights)
    hooks = (keras_internals.CHOOSE_LAYOUT, keras_internals.DRAW_VALUES)
    if not all(session.patcher.expect(variable_class, name, optional=True) for name in hooks):
        return
    if getattr(keras.config, "is_nnx_enabled", bool)():
        return
    random = _Random(keras_internals.random_initializers.random)
    session.patcher.replace(keras_internals.random_initializers, "random", random)
    drawing = {getattr(keras.initializers, name).__call__ for name in _DRAWING}
    constants = {keras.initializers.Zeros: 0, keras.initializers.Ones: 1}

    def is_plain(initializer: Any) -> bool:
        if type(initializer) in constants:
            return True
        if type(initializer).__call__ not in drawing or not isinstance(initializer.seed, int):
            return False
        bounds = (getattr(initializer, name, 0) for name in ("minval", "maxval", "mean", "stddev"))
        return all(isinstance(bound, int | float) for bound in bounds)

    def first_values(initializer: Any, shape: tuple[int, ...], dtype: Any) -> Any:
        values = placeholders.aligned_zeros(shape, dtype)  # the cores share these pages until a step writes
        if type(initializer) not in constants:
            random.is_on = True
            try:
                values[...] = initializer(shape, dtype=dtype.name)
            finally:
                random.is_on = False
        elif fill := constants[type(initializer)]:
            values[...] = fill
        return values

    @session.patcher.around(variable_class, keras_internals.DRAW_VALUES)
    def _(initialize: Any, variable: Any, initializer: Any) -> None:
        copies = _whole_copies(variable) if variable.dtype in _DTYPES and is_plain(initializer) else None
        if copies is None:
            initialize(variable, initializer)
            return
        shape, dtype = tuple(variable.shape), jax.numpy.dtype(variable.dtype)
        size = math.prod(shape) * dtype.itemsize
        is_real = size < LARGE_BYTES or weights.have_room(size, size * copies)
        values = first_values(initializer, shape, dtype) if is_real else session.part(Pages).zeros(shape, dtype)
        is_placed = keras_internals.layout_of(variable) is not None
        keras_internals.initializer_of(variable)(values if is_placed else jax.device_put(values))
        if is_real:
            weights.add(keras_internals.value_of(variable), size, size * copies)


def _whole_copies(variable: Any) -> int | None:
    """Return how many devices hold the variable whole, or None if it is split, traced or made under a mesh."""
    if not internals.is_outside_traces() or not jax.sharding.get_abstract_mesh().empty or 0 in variable.shape:
        return None
    getattr(variable, keras_internals.CHOOSE_LAYOUT)()
    if (layout := keras_internals.layout_of(variable)) is None:
        return 1
    if any(getattr(layout, "axes", None) or ()):
        return None
    sharding = getattr(layout, "backend_layout", layout)
    is_whole = isinstance(sharding, jax.sharding.Sharding) and sharding.is_fully_replicated
    return len(sharding.device_set) if is_whole else None
