"""Tell the image formats that can be read from those that cannot, and name the latter."""

import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from tpuready.records.units import counted
from tpuready.train.images.messages import some

READABLE = "JPEG, PNG, WebP, BMP, GIF or TIFF"
SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm")
_SIGNATURE = re.compile(rb"\xff\xd8\xff|\x89PNG|RIFF....WEBP|BM....\0\0\0\0|GIF8[79]a|II\*\0|MM\0\*", re.DOTALL)
_HEAD_BYTES = 132  # DICOM's signature ends here


class _Format(NamedTuple):
    name: str
    suffixes: tuple[str, ...]
    signature: bytes | None = None


_FOREIGN = (
    _Format("AVIF", (".avif",), rb"....ftyp(?:avi[fs]|mif1.{4,20}avif)"),
    _Format("HEIC", (".heic", ".heif", ".hif"), rb"....ftyp(?:he[iv][cxms]|m[is]f1)"),
    _Format("JPEG 2000", (".jp2", ".j2k", ".j2c", ".jpc", ".jpf", ".jpx"), rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51"),
    _Format("JPEG XL", (".jxl",), rb"\xff\x0a|\0\0\0\x0cJXL "),
    _Format("DICOM", (".dcm", ".dicom", ".ima"), rb".{128}DICM"),
    _Format("NIfTI", (".nii", ".nii.gz")),
    _Format("FITS", (".fits",), rb"SIMPLE  ="),
    _Format("OpenEXR", (".exr",), rb"\x76\x2f\x31\x01"),
    _Format("Photoshop", (".psd",), rb"8BPS"),
    _Format("camera raw", (".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".raf", ".rw2"), rb"....ftypcrx "),
    _Format("SVG", (".svg",), rb"(?:<\?xml[^>]*>\s*)?<svg"),
    _Format("TGA", (".tga",)),
    _Format("PCX", (".pcx",)),
    _Format("QOI", (".qoi",), rb"qoif"),
    _Format("ICO", (".ico",)),
)


def head_of(path: str | os.PathLike[str]) -> bytes:
    """Return enough of a file's start to tell its format, or nothing if it cannot be read."""
    if not os.path.isfile(path):  # opening a pipe could wait for ever
        return b""
    try:
        with open(path, "rb") as file:
            return file.read(_HEAD_BYTES)
    except OSError:
        return b""


def starts_readable(head: bytes) -> bool:
    """Tell whether a file starts like an image that can be read."""
    return _SIGNATURE.match(head) is not None


def foreign_format(name: str, head: bytes = b"") -> str | None:
    """Name the image format that cannot be read, by the file's content or else by its suffix."""
    if starts_readable(head):
        return None
    for known in _FOREIGN:
        if known.signature and re.match(known.signature, head, re.DOTALL):
            return known.name
    return next((known.name for known in _FOREIGN if name.lower().endswith(known.suffixes)), None)


def foreign_files(root: str | os.PathLike[str], names: Iterable[str]) -> str | None:
    """Say which of the files are images of a format that cannot be read, if any are."""
    by_format: dict[str, list[str]] = {}
    for name in names:
        if found := foreign_format(name, head_of(os.path.join(root, name))):
            by_format.setdefault(found, []).append(name)
    if not by_format:
        return None
    groups = [f"{counted(len(files), f'{found} image')} ({some(files)})" for found, files in by_format.items()]
    return f"left out {' and '.join(groups)}; convert such images to JPEG or PNG"
