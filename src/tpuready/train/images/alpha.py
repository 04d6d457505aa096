"""Lay a picture with transparent parts on a background against which it can be seen."""

import cv2
import numpy as np
from PIL import Image

_BACKGROUNDS = np.array([255, 0, 128, 192, 64])  # grey levels, the preferred first
_CLEAR_CONTRAST = 80  # grey levels
_SPECKS = 0.01  # the share of an outline that may vanish for the sake of a preferred background
# For each background and each grey level of ink: 1 where they are equal, down to 0 at a clear contrast.
_FAINTNESS = np.maximum(0, 1 - abs(_BACKGROUNDS[:, None] - np.arange(256)) / _CLEAR_CONTRAST) ** 0.5


def blended(image: Image.Image) -> Image.Image:
    """Return the picture in RGB on white, or on black or grey if its outline would be faint on white.

    Whatever colour is stored under a fully transparent pixel has no effect.
    """
    picture = image.convert("RGBA")
    alpha = np.asarray(picture.getchannel("A"))
    if alpha.min() == 255:
        return picture.convert("RGB")
    # Only ink that touches the background, or lets it through, can be confused with it.
    outline = (cv2.erode(alpha, np.ones((3, 3), np.uint8)) < 255) & (alpha > 0)
    ink = np.bincount(np.asarray(picture.convert("L"))[outline], alpha[outline], minlength=256)
    faint = _FAINTNESS @ ink
    level = int(_BACKGROUNDS[np.argmax(faint <= faint.min() + _SPECKS * ink.sum())])
    background = Image.new("RGB", picture.size, (level,) * 3)
    background.paste(picture, mask=picture)
    return background
