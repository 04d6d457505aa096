"""Digests that tell whether a file still holds the same picture."""

import zlib
from collections.abc import Sequence

from tpuready.train.images.cache import settled_stamp
from tpuready.train.images.loader import on_threads
from tpuready.train.images.messages import ImageError

_BLOCK = 2**20


class Digests:
    """Checksums of whole files. A file is read again only if it has changed."""

    def __init__(self, threads: int | None) -> None:
        self._threads = threads
        self._known: dict[str, tuple[int, str]] = {}

    def of(self, paths: Sequence[str]) -> list[str]:
        """Return each file's digest, or "" if it cannot be read."""
        return on_threads(self._current, paths, self._threads)

    def _current(self, path: str) -> str:
        try:
            stamp = settled_stamp(path)
            if path not in self._known or self._known[path][0] != stamp:
                self._known[path] = stamp, _digest(path)
        except (OSError, ImageError):
            return ""
        return self._known[path][1]


def _digest(path: str) -> str:
    size = checksum = 0
    with open(path, "rb", buffering=0) as file:
        while block := file.read(_BLOCK):
            size, checksum = size + len(block), zlib.crc32(block, checksum)
    return f"{size}-{checksum:08x}"
