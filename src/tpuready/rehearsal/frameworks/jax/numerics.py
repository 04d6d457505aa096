"""Looking for NaN and Inf in what goes into a step and comes out of it."""

from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from tpuready.records.observations import NonFinite
from tpuready.rehearsal import channel, sampling

_spoiled = False
"""A NaN or Inf was reported, and all later ones would only repeat the cause."""
_made_up = False
"""Some step's results were placeholders, which can make NaN where the real ones would not."""


def doubt() -> None:
    """Stop trusting the results of steps."""
    global _made_up
    _made_up = True


def is_watching() -> bool:
    return not _spoiled and not _made_up


def is_finite(value: Any, infinity_too: bool = True) -> bool:
    """Say whether an array is free of NaN and Inf. Without `infinity_too`, Inf counts only in a loss's shape."""
    if isinstance(value, jax.Array) and "float" in value.dtype.name and len(value.sharding.device_set) > 1:
        # Part by part, since joining them would copy the whole.
        return all(is_finite(part.data, infinity_too) for part in value.addressable_shards if not part.replica_id)
    values = sampling.numbers(value) if "float" in str(getattr(value, "dtype", "")) else None
    if values is None or sampling.is_finite(values):
        return True
    return not (infinity_too or values.ndim <= 1 or np.isnan(values).any())


def first_non_finite(named: Iterable[tuple[str, Any]], infinity_too: bool = True) -> str | None:
    """Return the name of the first array with NaN or Inf."""
    return next((name for name, value in named if not is_finite(value, infinity_too)), None)


def result_names(results: Any) -> list[str]:
    """Name each leaf of a step's results by its keys, else by its number."""
    names = []
    for number, (path, _) in enumerate(jax.tree.flatten_with_path(results)[0], 1):
        keys = (getattr(part, "key", None) or getattr(part, "name", None) for part in path)
        names.append("/".join(key for key in keys if isinstance(key, str)) or f"result {number}")
    return names


def report(found: NonFinite) -> None:
    """Report the first NaN or Inf of a run."""
    global _spoiled
    if not _spoiled and (found.input or found.output or found.variable):
        _spoiled = bool(found.output or found.variable)
        channel.emit_once(found)
