"""Looking through many batches quickly for the few that are worth a step."""

import contextlib
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

HEAD = 3
"""How many batches, or turns of a loop, run before the rest is skipped."""
KNOWN_SECONDS = 1.0
"""The time for a look at the values of data whose length and last batch are known without it."""
UNKNOWN_SECONDS = 5.0
"""The time for finding the last batch of data of unknown length."""
_MOST_SHAPES = 6
_MOST_KEPT_BYTES = 2**28


def arrays(batch: Any, depth: int = 0) -> Iterator[Any]:
    """Yield the arrays and tensors in a nest, with every core's part of a distributed value."""
    if hasattr(batch, "shape") and hasattr(batch, "dtype"):
        yield batch
    elif depth < 6:
        parts = batch.values() if isinstance(batch, Mapping) else getattr(batch, "_values", batch)
        if isinstance(batch, Mapping) or (isinstance(parts, list | tuple) and len(parts) <= 1024):
            for part in parts:
                yield from arrays(part, depth + 1)


def numbers(array: Any) -> Any:
    """Return a dense numeric tensor as a NumPy array, without a copy where possible, and None for anything else."""
    import numpy as np

    if not hasattr(array, "__array__"):
        return None
    with contextlib.suppress(Exception):
        values = array._numpy() if hasattr(array, "_numpy") else np.asarray(array)
        if "float" in values.dtype.name or values.dtype.kind in "iu":
            return values
    return None


def is_finite(values: Any) -> bool:
    """Say whether a NumPy array is free of NaN and Inf."""
    import numpy as np

    return values.dtype.kind in "iu" or bool(np.isfinite(values).all())


def may_be_labels(values: Any) -> bool:
    """Say whether an array's extremes matter: it holds ids, or one whole number for each example."""
    if values.dtype.kind in "iu":
        return bool(values.ndim <= 3 or values.shape[-1] == 1)
    return bool(values.size == len(values) and (values == values.round()).all()) if values.ndim else False


class Picker:
    """Remembers what the batches so far were like."""

    def __init__(self) -> None:
        self.shapes: dict[tuple[Any, ...], None] = {}
        self.batches = 0
        self._ranges: dict[tuple[Any, ...], tuple[float, float]] = {}
        self._saw_non_finite = False

    def inspect(self, batch: Any) -> set[Any]:
        """Return what is new in a batch: a shape, the first NaN, or a lowest or highest label so far."""
        self.batches += 1
        leaves = list(arrays(batch))
        news: set[Any] = set()
        signature = tuple(tuple(leaf.shape) for leaf in leaves)
        if signature not in self.shapes:
            self.shapes[signature] = None
            if len(self.shapes) <= _MOST_SHAPES:
                news.add(signature)
        for values in map(numbers, leaves):
            if values is None or not values.size:
                continue
            if not is_finite(values):
                news |= set() if self._saw_non_finite else {"non-finite"}
                self._saw_non_finite = True
            elif may_be_labels(values):
                kind = (values.dtype.name, values.ndim)
                low, high = self._ranges.get(kind, (float("inf"), float("-inf")))
                self._ranges[kind] = now = (min(low, values.min()), max(high, values.max()))
                news |= {(kind, end) for end, moved in (("low", now[0] < low), ("high", now[1] > high)) if moved}
        return news


@dataclass
class Sample:
    """The result of a look through some batches."""

    kept: list[Any] = field(default_factory=list)
    """The first few, the remarkable ones and the last, in their order."""
    count: int = 0
    rows: int = 0
    complete: bool = False
    """The look ended at the data's end or at the limit, not for lack of time."""
    picker: Picker = field(default_factory=Picker)


def sample(batches: Iterable[Any], seconds: float, limit: int | None = None, head: int = HEAD) -> Sample:
    """Go through at most `limit` batches, each a list with one nest for every core, for about `seconds`."""
    found = Sample()
    holders: dict[Any, tuple[int, Any]] = {}
    deadline, head_bytes = None, 0
    for batch in batches:
        # Filling a shuffle buffer is a cost that the first step would have paid as well.
        deadline = deadline or time.monotonic() + seconds
        reasons = found.picker.inspect(batch) | {"last"}
        if found.count < head and head_bytes < _MOST_KEPT_BYTES:
            head_bytes += sum(values.nbytes for values in map(numbers, arrays(batch)) if values is not None)
            reasons.add(found.count)
        holders.update(dict.fromkeys(reasons, (found.count, batch)))
        found.count += 1
        found.rows += rows_of(batch)
        if found.count == limit:
            found.complete = True
            break
        if time.monotonic() > deadline:
            del holders["last"]
            break
    else:
        found.complete = True
    kept = dict(holders.values())
    found.kept = [kept[index] for index in sorted(kept)]
    return found


def rows_of(batch: Iterable[Any]) -> int:
    """Count the rows of a batch that is a list with one nest for every core."""
    return sum(next((array.shape[0] or 0 for array in arrays(part) if len(array.shape)), 0) for part in batch)
