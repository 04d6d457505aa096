"""Random changes to training images."""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from tpuready.records.errors import UsageError
from tpuready.train.images.arguments import number, one_of
from tpuready.train.images.decode import Array
from tpuready.train.images.warp import FILLS, warp, warp_matrices

DRAWS = 12  # uniform numbers for each image, whichever changes are on


@dataclass(frozen=True)
class Augment:
    """The largest random changes to an image; each is drawn uniformly, in both directions.

    `rotation` and `shear` are degrees. `shift` is a fraction of each side, and `zoom` a fraction of the size, both
    drawn for each axis. `brightness` is a fraction of a pixel's value, and `channel_shift` a fraction of the range from
    black to white, drawn for each colour. `fill` is "nearest", "reflect", "wrap" or "constant", which paints
    `fill_value` (0 is black, 1 is white).
    """

    rotation: float = 0.0
    shift: float = 0.0
    shear: float = 0.0
    zoom: float = 0.0
    horizontal_flip: bool = False
    vertical_flip: bool = False
    brightness: float = 0.0
    channel_shift: float = 0.0
    fill: str = "nearest"
    fill_value: float = 0.0

    def __post_init__(self) -> None:
        # Stored as plain floats and bools, so that equal settings give equal fingerprints.
        limits = {"rotation": np.inf, "shear": 90, "shift": 1, "zoom": 1, "brightness": 1, "channel_shift": 1}
        for name, below in {**limits, "fill_value": np.inf}.items():
            object.__setattr__(self, name, number(name, getattr(self, name), below))
        for name in ("horizontal_flip", "vertical_flip"):
            object.__setattr__(self, name, bool(getattr(self, name)))
        one_of("fill", self.fill, FILLS)
        if self.fill_value > 1:
            raise UsageError(f"fill_value must be from 0 (black) to 1 (white), not {self.fill_value:g}")


def augmenter(augment: Augment, draws: Array, shape: tuple[int, int, int]) -> Callable[[int, Array], Array]:
    """Return the function that changes the uint8 image of a given row, from (rows, DRAWS) numbers in [-1, 1)."""
    height, width, channels = shape
    matrices = warp_matrices(
        shape,
        rotation=draws[:, 0] * augment.rotation,
        shift=draws[:, 1:3] * augment.shift * (width, height),
        shear=draws[:, 3] * augment.shear,
        zoom=1 + draws[:, 4:6] * augment.zoom,
        flip=(draws[:, 6:8] < 0) & (augment.horizontal_flip, augment.vertical_flip),
    )
    tints = None
    if augment.brightness or augment.channel_shift:
        colours = np.arange(min(channels, 3))  # alpha is left alone
        tints = np.tile(np.eye(channels, channels + 1), (len(draws), 1, 1))
        tints[:, colours, colours] += draws[:, 8:9] * augment.brightness
        tints[:, colours, -1] = draws[:, 9 + colours] * augment.channel_shift * 255

    def change(row: int, image: Array) -> Array:
        if tints is not None:  # before the warp, so that a constant fill keeps its value
            image = cv2.transform(image, tints[row]).reshape(shape)
        matrix = matrices[row]
        return image if matrix is None else warp(image, matrix, augment.fill, augment.fill_value * 255)

    return change
