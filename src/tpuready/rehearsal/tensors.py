"""Reading the arrays and tensors of any framework. NumPy is imported late, so that the program can still set it up."""

import contextlib
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tpuready.records.tensors import TensorInfo

_LARGE = 2**16


def arrays(batch: Any, depth: int = 0) -> Iterator[Any]:
    """Yield the arrays and tensors in a nest, with every core's part of a distributed value."""
    if hasattr(batch, "shape") and hasattr(batch, "dtype"):
        yield batch
    elif depth < 6:
        parts: Any = batch if isinstance(batch, list | tuple) else getattr(batch, "values", None)
        if isinstance(batch, Mapping) or (isinstance(parts, list | tuple) and len(parts) <= 1024):
            for part in batch.values() if isinstance(batch, Mapping) else parts:
                yield from arrays(part, depth + 1)


def info_of(tensor: Any) -> TensorInfo:
    """Describe a tensor, or the specification of one."""
    unknown_rank = getattr(tensor.shape, "rank", 0) is None
    shape = None if unknown_rank else tuple(size if isinstance(size, int) else None for size in tensor.shape)
    return TensorInfo(shape, getattr(tensor.dtype, "name", str(tensor.dtype)))


def bytes_of(batch: Any) -> int:
    """Return the size of a nest's arrays, without reading them."""
    total = 0
    for array in arrays(batch):
        width = getattr(array.dtype, "itemsize", None) or getattr(array.dtype, "size", None) or 4
        total += math.prod(size for size in array.shape if isinstance(size, int)) * width
    return total


def rows_of(batch: Iterable[Any]) -> int:
    """Count the rows of a batch that is a list with one nest for every core."""
    return sum(next((array.shape[0] or 0 for array in arrays(part) if len(array.shape)), 0) for part in batch)


def numbers(array: Any) -> Any:
    """Return a dense numeric tensor as a NumPy array, without a copy where possible, and None for anything else."""
    import numpy as np

    if not hasattr(array, "__array__"):
        return None
    with contextlib.suppress(Exception):
        values = np.asarray(array)
        if "float" in values.dtype.name or values.dtype.kind in "iu":
            return values
    return None


def is_finite(array: Any, allows_masks: bool = False) -> bool:
    """Say whether an array is free of NaN and Inf. With `allows_masks`, Inf counts only in a scalar or a vector."""
    import numpy as np

    was_donated = hasattr(array, "is_deleted") and array.is_deleted()  # using it is the program's error to get
    if was_donated or "float" not in str(getattr(array, "dtype", "")):
        return True
    if len(shards := getattr(array, "addressable_shards", ())) > 1:  # joining them would copy the whole
        return all(is_finite(shard.data, allows_masks) for shard in shards if not shard.replica_id)
    values = numbers(array)
    if values is None or _has_finite_squares(values) or np.isfinite(values).all():
        return True
    return allows_masks and values.ndim > 1 and not np.isnan(values).any()


def _has_finite_squares(values: Any) -> bool:
    """A quick proof that a large array is finite: one pass, with no array of results."""
    import numpy as np

    if values.size < _LARGE or values.dtype != np.float32 or not values.flags.c_contiguous:
        return False
    with np.errstate(all="ignore"):
        return bool(np.isfinite(np.vdot(values, values)))


def first_non_finite(named: Iterable[tuple[str, Any]], allows_masks: bool = False) -> str | None:
    """Return the name of the first array with NaN or Inf."""
    return next((name for name, array in named if not is_finite(array, allows_masks)), None)


def may_be_labels(values: Any) -> bool:
    """Say whether a NumPy array's extremes matter: it holds ids, or one whole number for each example."""
    if values.dtype.kind in "iu":
        return bool(values.ndim <= 3 or values.shape[-1] == 1)
    return bool(values.size == len(values) and (values == values.round()).all()) if values.ndim else False
