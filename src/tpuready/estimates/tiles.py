"""The size of an array in a TPU's memory.

A TPU computes on registers of 8 rows and 128 columns, and stores arrays as tiles of that form. Two axes of an array are
tiled, and each is padded to whole tiles.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from tpuready.estimates.hlo import Array

ROWS, COLUMNS = 8, 128
_WORD_BITS = 32
Pairs = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Layout:
    """The choices of a row axis and a column axis that an operation leaves open."""

    pairs: Pairs
    batch_axis: int | None = None
    """Set for a convolution's images, whose batch can be filled up with strips of each image."""

    def moved(self, axes: dict[int, int]) -> "Layout | None":
        """Return the layout of an array that has the same axes in other places, unless it lacks a tiled one."""
        pairs = tuple((axes[row], axes[column]) for row, column in self.pairs if row in axes and column in axes)
        batch_axis = None if self.batch_axis is None else axes.get(self.batch_axis)
        return Layout(pairs, batch_axis) if pairs else None


def round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


def least_rows(generation: str) -> int:
    """Return the height of the flattest tile of 32-bit elements."""
    return 2 if generation in ("v2", "v3") else 1


def tiled_bytes(dims: Sequence[int], bits: int, tile: Sequence[int]) -> int:
    """Return the size of an array whose last axes are padded to the tile's."""
    padded = list(dims)
    for place in range(1, len(tile) + 1):
        padded[-place] = round_up(padded[-place], tile[-place])
    return math.prod(padded) * bits // 8


def _rows_of_tile(needed: int, bits: int, least: int) -> int:
    """A short axis gets a flatter tile, whose height is a power of two. Narrow elements share a row's words."""
    packed = least * max(1, _WORD_BITS // bits)
    power_of_two = 1 << (needed - 1).bit_length()
    return min(ROWS, max(packed, power_of_two))


def bytes_with(array: Array, row_axis: int, column_axis: int, least: int) -> int:
    """Return an array's size when these two axes are the tiled ones."""
    rows, columns = array.dims[row_axis], array.dims[column_axis]
    others = array.elements // (rows * columns)
    return tiled_bytes((others, rows, columns), array.bits, (_rows_of_tile(rows, array.bits, least), COLUMNS))


@functools.lru_cache(maxsize=8192)
def smallest_bytes(array: Array, least: int, pairs: Pairs = ()) -> int:
    """Return an array's size in the layout that pads least, among the given pairs of row and column axes or all."""
    if not array.bytes:
        return 0
    if len(array.dims) < 2:
        rows = _rows_of_tile(math.ceil(array.elements / COLUMNS), array.bits, least)
        return tiled_bytes((array.elements,), array.bits, (rows * COLUMNS,))
    candidates = pairs or itertools.permutations(range(len(array.dims)), 2)
    return min(bytes_with(array, row_axis, column_axis, least) for row_axis, column_axis in candidates)
