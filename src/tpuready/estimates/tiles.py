"""The size of an array in a TPU's memory.

A TPU computes on registers of 8 rows and 128 columns, and stores arrays as tiles of that form. Two axes of an array are
tiled, and each is padded to whole tiles.
"""

import functools
import itertools
import math
import re
from collections.abc import Sequence

from tpuready.estimates.hlo import Array, leaves, parse_shape

ROWS, COLUMNS = 8, 128
_WORD_BITS = 32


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


def stated_bytes(shape: str) -> int:
    """Return the size of an array whose layout is written out, as in a TPU's `f32[128,3]{1,0:T(8,128)}`."""
    (array,) = leaves(parse_shape(shape))
    order, _, details = shape.partition("{")[2].rstrip("}").partition(":")
    dims = [array.dims[int(axis)] for axis in reversed(order.split(","))]
    stated_tile, stated_bits = re.match(r"T\(([\d,]+)\)", details), re.search(r"E\((\d+)\)", details)
    full_tile = [ROWS, COLUMNS] if len(dims) > 1 else [ROWS * COLUMNS]
    tile = [int(size) for size in stated_tile[1].split(",")] if stated_tile else full_tile
    return tiled_bytes(dims, int(stated_bits[1]) if stated_bits else array.bits, tile)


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
def smallest_bytes(array: Array, least: int, pairs: tuple[tuple[int, int], ...] = ()) -> int:
    """Return an array's size in the layout that pads least, among the given pairs of row and column axes or all."""
    if not array.bytes:
        return 0
    if len(array.dims) < 2:
        rows = _rows_of_tile(math.ceil(array.elements / COLUMNS), array.bits, least)
        return tiled_bytes((array.elements,), array.bits, (rows * COLUMNS,))
    candidates = pairs or itertools.permutations(range(len(array.dims)), 2)
    return min(bytes_with(array, row_axis, column_axis, least) for row_axis, column_axis in candidates)
