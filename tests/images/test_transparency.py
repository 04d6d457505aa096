"""Ink of any colour is seen, in every kind of file that has transparency."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from images.pictures import save, smooth
from PIL import Image

from tpuready import ImageFolder
from tpuready.train.images.alpha import blended

RING = np.zeros((24, 24), bool)
RING[4:20, 4:20], RING[8:16, 8:16] = True, False
LEVELS = st.integers(0, 255)


def drawing(ink, hidden=None):
    """Return a ring of ink. By default the same colour lies under the transparent pixels, so only alpha shows it."""
    colours = np.where(RING[..., None], ink, ink if hidden is None else hidden)
    return Image.fromarray(np.dstack([colours, RING * 255]).astype(np.uint8))


def indexed(ink):
    image = Image.fromarray(RING.astype(np.uint8)).convert("P")
    image.putpalette([*ink, *ink])
    return image


def keyed(ink, dtype=np.uint8):
    """Return a ring on a nearly equal level, and that level."""
    key = np.asarray(ink) ^ 1
    return np.where(RING[..., None], ink, key).squeeze().astype(dtype), tuple(key.tolist())


FILES = {
    "rgba.png": lambda ink: (drawing(ink), {}),
    "rgba.tif": lambda ink: (drawing(ink), {}),
    "rgba.webp": lambda ink: (drawing(ink), {"lossless": True}),
    "grey-alpha.png": lambda ink: (drawing(ink).convert("LA"), {}),
    "grey-alpha.tif": lambda ink: (drawing(ink).convert("LA"), {}),
    "index.png": lambda ink: (indexed(ink), {"transparency": 0}),
    "alphas.png": lambda ink: (indexed(ink), {"transparency": b"\0\xfe"}),
    "index.gif": lambda ink: (indexed(ink), {"transparency": 0, "optimize": False}),
    "colour-key.png": lambda ink: (keyed(ink)[0], {"transparency": keyed(ink)[1]}),
    "grey-key.png": lambda ink: (keyed(ink[:1])[0], {"transparency": ink[0] ^ 1}),
    "deep-key.png": lambda ink: (keyed([ink[0] * 257], np.uint16)[0], {"transparency": ink[0] * 257 ^ 1}),
}


@pytest.mark.filterwarnings("ignore:the images of more than 8 bits")
@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("ink", [(0, 0, 0), (255, 255, 255), (128, 128, 128), (255, 255, 0), (0, 0, 200)])
def test_ink_is_seen(tmp_path, name, ink):
    image, options = FILES[name](ink)
    save(tmp_path / name, image, **options)
    for color in ("rgb", "grayscale"):
        grey = next(iter(ImageFolder(tmp_path, 24, 1, color=color))).images[0].mean(axis=2)
        assert np.ptp(grey[~RING]) == 0
        assert abs(grey[RING] - grey[0, 0]).min() > 0.3


@given(st.tuples(LEVELS, LEVELS, LEVELS), st.tuples(LEVELS, LEVELS, LEVELS))
def test_any_ink_keeps_its_colour_and_stands_out_whatever_is_hidden(ink, hidden):
    seen = blended(drawing(ink, hidden))
    assert seen == blended(drawing(ink))
    assert (np.asarray(seen)[RING] == ink).all()
    assert np.ptp(seen.convert("L")) >= 79


def test_black_and_white_ink_in_one_picture_are_both_seen():
    picture = drawing((0, 0, 0))
    picture.paste((255, 255, 255, 255), (11, 11, 13, 13))
    grey = np.asarray(blended(picture))[..., 0]
    assert (grey[4, 4], grey[0, 0], grey[11, 11]) == (0, 128, 255)


def test_partial_transparency_is_blended_and_an_opaque_picture_is_left_alone():
    assert blended(Image.new("RGBA", (2, 2), (0, 0, 0, 51))).getpixel((0, 0)) == (204, 204, 204)
    assert np.array_equal(blended(Image.fromarray(smooth()).convert("RGBA")), smooth())
