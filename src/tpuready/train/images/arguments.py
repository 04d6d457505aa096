"""Checks of the arguments that the image readers share."""

import math
from collections.abc import Collection
from numbers import Real
from typing import Any

import numpy as np

from tpuready.records.errors import UsageError


def whole(name: str, value: Any, least: int = 0) -> int:
    """Return `value` as an int, if it is a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise UsageError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def number(name: str, value: Any, below: float = math.inf) -> float:
    """Return `value` as a float, if it lies in [0, below)."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < below:
        bounds = "of at least 0" if below == math.inf else f"from 0 to below {below:g}"
        raise UsageError(f"{name} must be a number {bounds}, not {value!r}")
    return float(value)


def one_of(name: str, value: Any, choices: Collection[Any]) -> None:
    """Refuse a value that is not among `choices`."""
    if value not in list(choices):
        raise UsageError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def height_and_width(name: str, value: Any) -> tuple[int, int]:
    """Return a side or a (height, width) pair as a pair, in pixels."""
    sides = tuple(value) if isinstance(value, tuple | list | np.ndarray) else (value, value)
    if len(sides) != 2:
        raise UsageError(f"{name} must be a side or (height, width), without channels, not {value!r}")
    return whole(name, sides[0], 1), whole(name, sides[1], 1)
