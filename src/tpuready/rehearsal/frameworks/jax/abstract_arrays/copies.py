"""Letting the cores' copies of an array share one piece of memory, as the CPU's devices can."""

from typing import Any

import numpy as np

from tpuready.rehearsal.frameworks.jax import internals

_WORTH_SHARING_BYTES = 2**18


def shared(values: list[Any], shardings: list[Any]) -> list[Any]:
    """JAX copies one of its own arrays to each device, but wraps a NumPy array, so it is handed a view."""
    return [_view(value) if _is_everywhere(each) else value for value, each in zip(values, shardings, strict=True)]


def shared_parts(parts: Any, sharding: Any) -> Any:
    """Do the same for the parts of one array."""
    from_one_device = all(
        isinstance(part, internals.ArrayImpl) and part.sharding == parts[0].sharding for part in parts
    )
    return [_view(parts[0])] * len(parts) if len(parts) > 1 and from_one_device and _is_everywhere(sharding) else parts


def _is_everywhere(sharding: Any) -> bool:
    return len(sharding.device_set) > 1 and sharding.is_fully_replicated


def _view(value: Any) -> Any:
    is_plain = isinstance(value, internals.ArrayImpl) and not value.is_deleted() and len(value.sharding.device_set) == 1
    return np.asarray(value) if is_plain and value.nbytes >= _WORTH_SHARING_BYTES else value
