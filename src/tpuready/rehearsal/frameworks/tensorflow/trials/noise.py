"""Numbers in place of a step's random ones. Every row gets the same, so it does not matter which core has it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

_UNIFORM = {"RandomUniform", "StatelessRandomUniform", "StatelessRandomUniformV2"}
_NORMAL = {"RandomStandardNormal", "StatelessRandomNormal", "StatelessRandomNormalV2"}
_TRUNCATED = {"TruncatedNormal", "StatelessTruncatedNormal", "StatelessTruncatedNormalV2"}
_WHOLE = {"RandomUniformInt", "StatelessRandomUniformInt", "StatelessRandomUniformIntV2"}
OPERATIONS = _UNIFORM | _NORMAL | _TRUNCATED | _WHOLE


def fixed(operation: str, shape: Sequence[int], dtype: Any, bounds: Sequence[Any]) -> Any:
    """Return an operation's numbers. One that draws whole numbers takes their `bounds` as its last two inputs."""
    random, row = np.random.default_rng(0), tuple(shape[1:])
    values: Any
    if operation in _WHOLE:
        values = random.integers(int(bounds[0]), int(bounds[1]), row)
    elif operation in _UNIFORM:
        values = random.random(row)
    else:
        values = random.standard_normal(row)
    return np.broadcast_to(values, tuple(shape)).astype(dtype)
