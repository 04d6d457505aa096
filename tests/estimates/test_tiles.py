"""layouts.tsv has sizes that real TPUs printed, each with its source. A * marks a sum of two printed sizes."""

import csv
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tpuready.estimates import layouts, tiles
from tpuready.estimates.hlo import Array, parse_shape

ROWS = list(csv.DictReader(Path(__file__).with_name("layouts.tsv").read_text().splitlines(), delimiter="\t"))


def modelled_bytes(shape, generation):
    """Return the model's size of an array whose order of axes is given, as in `f32[128,3]{1,0:T(8,128)}`."""
    array = parse_shape(shape)
    if "E(32)" in shape:  # the TPU widened these booleans, which the model does not foresee
        array = Array("s32", array.dims)
    columns, *rows = map(int, re.search(r"\{([\d,]+)", shape)[1].split(","))
    layout = tiles.Layout(((rows[0], columns),)) if rows else None
    return layouts.size(array, layout, tiles.least_rows(generation))


@pytest.mark.parametrize("row", ROWS, ids=[row["shape"] for row in ROWS])
def test_the_model_chooses_the_tile_that_gives_the_size_that_the_tpu_printed(row):
    figure, unit = re.match(r"([\d.]+)([BKMG])", row["size"]).groups()
    decimals = len(figure.partition(".")[2])
    # The table does not name the TPUs. Older ones have no tile as flat as the newer ones' flattest.
    sizes = [modelled_bytes(row["shape"], generation) for generation in ("v3", "v5e")]
    # XLA drops the remainder at each division by 1,024 but the last.
    printed = [(size >> 10 * ("BKMG".index(unit) - 1)) / 1024 if unit != "B" else size for size in sizes]
    assert figure in [f"{size:.{decimals}f}" for size in printed]


@pytest.mark.parametrize(("dims", "size"), [((16, 8), 4096), ((8, 4), 2048), ((4,), 512), ((16, 4), 2048)])
def test_arguments_take_the_layout_that_pads_least_as_they_did_on_a_v5e(dims, size):
    assert tiles.smallest_bytes(Array("f32", dims), tiles.least_rows("v5e")) == size


@given(
    dtype=st.sampled_from(["pred", "s4", "s8", "bf16", "f32", "f64", "c64", "f8e4m3fn"]),
    dims=st.lists(st.integers(0, 300), max_size=5),
    generation=st.sampled_from(["v2", "v5e"]),
)
def test_padding_never_shrinks_an_array_and_does_not_depend_on_the_order_of_its_axes(dtype, dims, generation):
    array, least = Array(dtype, tuple(dims)), tiles.least_rows(generation)
    assert (
        array.bytes
        <= tiles.smallest_bytes(array, least)
        == tiles.smallest_bytes(Array(dtype, tuple(dims[::-1])), least)
    )
