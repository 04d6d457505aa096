"""Draw and apply ImageDataGenerator's random transforms."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tpuready.train.images.arguments import one_of
from tpuready.train.images.decode import Array
from tpuready.train.images.warp import FILLS, warp, warp_matrices

if TYPE_CHECKING:
    from tpuready.compat.generator import ImageDataGenerator

# The original hands `fill_mode` to SciPy, so SciPy's other modes work there too.
_FILL_MODES = (*FILLS, "mirror", "grid-constant", "grid-mirror", "grid-wrap")
UNCHANGED = {
    **dict.fromkeys(("theta", "tx", "ty", "shear", "flip_horizontal", "flip_vertical"), 0),
    **dict.fromkeys(("zx", "zy"), 1),
    **dict.fromkeys(("channel_shift_intensity", "brightness")),
}


def draw(generator: "ImageDataGenerator", size: Sequence[int], count: int, random: Any) -> dict[str, Array]:
    """Draw (count,) values for each parameter in use, for images whose shape starts with (height, width).

    `random` is a `RandomState`, which is consumed in the original's order, so that a seed means the same.
    """

    def either_way(limit: Any) -> tuple[float, float] | None:
        return (-limit, limit) if limit else None

    sides = {"ty": (generator.height_shift_range, size[0]), "tx": (generator.width_shift_range, size[1])}
    # A shift that is no float is a choice among whole pixels or listed values.
    choices = {
        name: limit for name, (limit, _) in sides.items() if limit and not isinstance(limit, float | np.floating)
    }
    ranges = {
        "theta": either_way(generator.rotation_range),
        **{name: (0, 1) if name in choices else either_way(limit) for name, (limit, _) in sides.items()},
        "shear": either_way(generator.shear_range),
        **dict.fromkeys(("zx", "zy"), None if list(generator.zoom_range) == [1, 1] else generator.zoom_range),
        **dict.fromkeys(("flip_horizontal", "flip_vertical"), (0, 1)),
        "channel_shift_intensity": either_way(generator.channel_shift_range),
        "brightness": generator.brightness_range,
    }
    used = {name: limits for name, limits in ranges.items() if limits is not None}

    def one(name: str) -> float:
        return random.choice(choices[name]) * random.choice([-1, 1]) if name in choices else random.random_sample()

    if choices:
        units = np.array([[one(name) for name in used] for _ in range(count)]).reshape(count, len(used))
    else:
        units = random.random_sample((count, len(used)))
    values = {name: low + (high - low) * unit for (name, (low, high)), unit in zip(used.items(), units.T, strict=True)}
    for name, (limit, side) in sides.items():
        if limit and np.max(limit) < 1:
            values[name] *= side
    values["flip_horizontal"] = (values["flip_horizontal"] < 0.5) & bool(generator.horizontal_flip)
    values["flip_vertical"] = (values["flip_vertical"] < 0.5) & bool(generator.vertical_flip)
    return values


def transformer(
    generator: "ImageDataGenerator", shape: tuple[int, ...], count: int, values: Mapping[str, Array]
) -> Callable[[int, Array], Array]:
    """Return the function that applies a given row of `values` to a (height, width, channels) image."""
    names = "theta", "shear", "tx", "ty", "zx", "zy", "flip_horizontal", "flip_vertical"
    table = np.empty((count, len(names)))
    for column, name in enumerate(names):
        table[:, column] = values.get(name, UNCHANGED[name])
    matrices = warp_matrices(
        shape, rotation=table[:, 0], shear=table[:, 1], shift=table[:, 2:4], zoom=table[:, 4:6], flip=table[:, 6:] != 0
    )
    fill, value, order = generator.fill_mode, generator.cval, generator.interpolation_order
    if (table[:, :6] == [UNCHANGED[name] for name in names[:6]]).all():
        fill, order = "nearest", 0  # a flip leaves nothing to fill or to interpolate
    one_of("fill_mode", fill, _FILL_MODES)
    intensities, brightnesses = values.get("channel_shift_intensity"), values.get("brightness")

    def change(row: int, image: Array) -> Array:
        if (matrix := matrices[row]) is not None:
            moved = _resample(image, matrix, fill, value, order)
            if moved.dtype != image.dtype != np.uint8:  # uint8 stays as floats, which may have left its range
                moved = (moved if image.dtype.kind == "f" else np.rint(moved)).astype(image.dtype)
            image = moved
        if intensities is not None:
            image = np.clip(np.add(image, intensities[row], dtype=np.float32), image.min(), image.max())
        if brightnesses is not None:
            image = _brighten(image, brightnesses[row])
        return image

    return change


def _resample(image: Array, matrix: Array, fill: str, value: float, order: int) -> Array:
    if order > 1 or fill not in FILLS or image.shape[2] not in (1, 3, 4):
        from scipy import ndimage  # slower, but OpenCV lacks these cases or is coarser in them

        by_rows = matrix[::-1, [1, 0, 2]]
        planes = np.moveaxis(image.astype(np.float32), 2, 0)
        return np.dstack([ndimage.affine_transform(p, by_rows, order=order, mode=fill, cval=value) for p in planes])
    if image.dtype != np.uint8 or (fill == "constant" and not 0 <= value <= 255):
        image = image.astype(np.float32, copy=False)
    return warp(image, matrix, fill, value, smooth=order == 1)


def _brighten(image: Array, factor: float) -> Array:
    """Scale the colours up to white, which is 255 unless the image leaves 0 to 255: then its own range counts."""
    black, white = float(image.min()), float(image.max())
    if black >= 0 and white <= 255:
        black, white = 0, 255
    result = np.clip((image.astype(np.float32) - black) * np.float32(factor) + black, black, white)
    if image.shape[2] == 4:
        result[..., 3] = image[..., 3]
    return result
