"""Turn an image file into an array of one shape."""

import os
import struct
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError, features

from tpuready.train.images.arguments import one_of, whole
from tpuready.train.images.formats import READABLE, foreign_format, head_of
from tpuready.train.images.jpeg import checked_jpeg
from tpuready.train.images.messages import ImageError, warn
from tpuready.train.images.png import check_png

Array = NDArray[Any]
Box = tuple[int, int, int, int]

MAX_PIXELS = 80_000_000
MODES = {"rgb": "RGB", "grayscale": "L", "rgba": "RGBA"}
_FILTERS = {member.name.lower(): member for member in Image.Resampling}
# Pillow knows formats that start other programs (EPS), which no file in a data set should be able to reach.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP")
_PNG_DEPTH_OFFSET = 24
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# simplejpeg's wheels carry libjpeg-turbo, so the two decoders give the same pixels if Pillow does too.
_SAME_JPEG_DECODER = features.check_feature("libjpeg_turbo")


@dataclass(frozen=True)
class Decoder:
    """How files become (height, width, channels) uint8 arrays.

    With `like_keras` the pixels are those of Keras's `load_img`: EXIF is ignored, and 16-bit grey is clipped in colour
    and kept whole, in a wider dtype, in grayscale.
    """

    size: tuple[int, int]
    color: str = "rgb"
    interpolation: str = "bilinear"
    crop: bool = False
    max_pixels: int = MAX_PIXELS
    like_keras: bool = False

    def __post_init__(self) -> None:
        one_of("the color mode", self.color, MODES)
        one_of("interpolation", self.interpolation, _FILTERS)
        whole("max_pixels", self.max_pixels, 1)

    @property
    def shape(self) -> tuple[int, int, int]:
        """The (height, width, channels) of every result."""
        return *self.size, len(MODES[self.color])

    def load(self, path: str) -> Array:
        """Decode one file, whatever its suffix says, or raise `ImageError`."""
        try:
            with open(path, "rb") as file, Image.open(file, formats=_FORMATS) as image:
                if image.width * image.height > self.max_pixels:
                    raise ValueError(
                        f"it has {image.width:,} x {image.height:,} pixels, and max_pixels is {self.max_pixels:,}"
                    )
                return self._pixels(image, file).reshape(self.shape)
        except UnidentifiedImageError as error:
            raise ImageError(f"cannot read {path}: {_why_unknown(path)}") from error
        except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
            limit = f"max_pixels is {self.max_pixels:,} and PIL.Image.MAX_IMAGE_PIXELS is {Image.MAX_IMAGE_PIXELS:,}"
            raise ImageError(f"cannot read {path}: it has too many pixels; {limit}") from error
        except (MemoryError, Warning):
            raise
        except Exception as error:  # Pillow's plugins answer damage with many types, SyntaxError among them
            raise ImageError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error

    def _pixels(self, image: Image.Image, file: BinaryIO) -> Array:
        jpeg = _checked_pixels(image, file)
        if jpeg is None:
            image.load()  # before EXIF is read: Pillow turns a TIFF upright itself, and then drops the tag
            if not self.like_keras:
                _scale_transparent_grey(image, file)
        turn = None if self.like_keras else _upright_turn(image)
        if jpeg is not None:
            if self.interpolation == "nearest" and turn is None:
                jpeg = self._pick_nearest(jpeg)
                if self.color == "rgb":
                    return jpeg
            image = Image.fromarray(jpeg)
        image = self._convert(image, file.name)
        if turn is not None:
            image = image.transpose(turn)
        return np.asarray(image.resize(self.size[::-1], _FILTERS[self.interpolation], self._box(*image.size)))

    def _convert(self, image: Image.Image, path: str) -> Image.Image:
        mode = MODES[self.color]
        if mode != "RGBA":
            image.info.pop("transparency", None)  # alpha is dropped anyway, and Pillow would warn about a palette's
        if image.mode.startswith(("I", "F")):
            if not self.like_keras:
                image = _to_eight_bits(image, path)
            elif mode == "L" and image.mode in ("I", "I;16"):
                return image
            elif np.asarray(image).max() > 255:
                warn(f"{path} has more than 8 bits and is clipped at 255; ImageFolder scales it")
        return image if image.mode == mode else image.convert(mode)

    def _box(self, width: int, height: int) -> Box:
        """Return the (left, top, right, bottom) that is resized: all of the image, or its middle."""
        if not self.crop:
            return 0, 0, width, height
        kept_width = max(1, min(width, height * self.size[1] // self.size[0]))
        kept_height = max(1, min(height, width * self.size[0] // self.size[1]))
        left, top = (width - kept_width) // 2, (height - kept_height) // 2
        return left, top, left + kept_width, top + kept_height

    def _pick_nearest(self, pixels: Array) -> Array:
        height, width = pixels.shape[:2]
        left, top, right, bottom = self._box(width, height)
        rows = _nearest(height, top, bottom, self.size[0])
        return pixels.take(rows, axis=0).take(_nearest(width, left, right, self.size[1]), axis=1)


def _why_unknown(path: str) -> str:
    head = head_of(path)
    if not head:
        return "it is empty"
    if found := foreign_format(path, head):
        return f"its format is {found}; convert it to JPEG or PNG"
    return f"it is damaged, or no {READABLE}"


@lru_cache(maxsize=512)
def _nearest(length: int, start: int, stop: int, count: int) -> Array:
    """Ask Pillow which of `length` positions it keeps, since OpenCV rounds otherwise at some sizes."""
    positions = Image.fromarray(np.arange(length, dtype=np.int32)[None])
    return np.asarray(positions.resize((count, 1), Image.Resampling.NEAREST, (start, 0, stop, 1)), np.intp)[0]


def _checked_pixels(image: Image.Image, file: BinaryIO) -> Array | None:
    """Look for damage inside the file. That decodes a colour JPEG, whose pixels are returned; else Pillow decodes."""
    if image.format not in ("PNG", "JPEG", "MPO") or ImageFile.LOAD_TRUNCATED_IMAGES:  # the user wants what is left
        return None
    file.seek(0)
    if image.format == "PNG":
        check_png(file.read())
        return None
    pixels = checked_jpeg(file.read(), image.mode, file.name)
    return pixels if image.mode == "RGB" and _SAME_JPEG_DECODER else None


def _upright_turn(image: Image.Image) -> Image.Transpose | None:
    try:
        return _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, ValueError, struct.error):  # damaged metadata does not spoil the pixels
        return None


def _scale_transparent_grey(image: Image.Image, file: BinaryIO) -> None:
    """Scale the transparent level of a 2- or 4-bit grey PNG, as Pillow scales its pixels."""
    if image.format == "PNG" and image.mode == "L" and "transparency" in image.info:
        file.seek(_PNG_DEPTH_OFFSET)
        white = 2 ** file.read(1)[0] - 1
        if image.info["transparency"] <= white:
            image.info["transparency"] *= 255 // white


def _white_level(image: Image.Image, brightest: float) -> int:
    """Return the value that stands for white in grey of more than 8 bits."""
    if image.mode == "F":
        return 1
    if image.format == "TIFF":
        # Signed and 32-bit integers have no agreed white. Most are 8-bit pixels that were saved from a wider array.
        if image.mode == "I" and brightest <= 255:
            return 255
        if image.getexif().get(ExifTags.Base.BitsPerSample) == 12:
            return 4095
    return 65535


def _to_eight_bits(image: Image.Image, path: str) -> Image.Image:
    """Scale integer or floating-point grey to 8 bits, where Pillow's `convert` would clip it."""
    values = np.asarray(image)
    darkest, brightest = values.min(), values.max()
    white = _white_level(image, brightest)
    if not 0 <= darkest <= brightest <= white:
        raise ValueError(f"its values run from {darkest} to {brightest}, outside 0 to {white}")
    if white == 65535 and 0 < brightest < 4096:
        # Without the file's name, so that Python shows it once for a folder and not once for each image.
        warn(
            f"{os.path.dirname(path)} holds 16-bit images whose values stay below 4,096 of 65,535, so they load "
            "nearly black; if they hold 8 to 12 bits, scale them to the whole range"
        )
    grey = np.rint(values * np.float32(255 / white)).astype(np.uint8)
    if "transparency" in image.info:
        grey = np.dstack([grey, (values != image.info["transparency"]) * np.uint8(255)])
    return Image.fromarray(grey)
