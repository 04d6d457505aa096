"""Checksums of arrays. They tell apart data that differs by accident, at several gigabytes a second."""

import zlib
from typing import Any

import numpy as np

from tpuready.train.training.rows import Rows, arrays_in

MOST_BYTES = 2**32
_BLOCK = 2**24


def checksum(array: Any, most_bytes: int = MOST_BYTES) -> str:
    """Return the shape, dtype and checksum of an array; of evenly spaced rows, if it has more than `most_bytes`."""
    rows = np.atleast_1d(array)[:: 1 + (array.nbytes - 1) // most_bytes or 1]
    step, total = max(1, _BLOCK // max(1, rows[:1].nbytes)), 0
    for start in range(0, len(rows), step):
        total = zlib.crc32(_bytes(rows[start : start + step]), total)
    return f"{array.dtype}{list(array.shape)} {total:08x}"


def row_checksums(rows: Rows, part: Any) -> list[int]:
    """Return a checksum for each real row of `part`, a nest of the arrays of `rows`."""
    totals = [0] * len(rows.mask)
    for array in arrays_in(part):
        totals = list(map(zlib.crc32, _bytes(array).reshape(len(array), -1), totals))
    return [total for total, is_real in zip(totals, rows.mask.tolist(), strict=True) if is_real]


def _bytes(array: Any) -> Any:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)
