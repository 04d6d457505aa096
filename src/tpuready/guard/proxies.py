"""The entries of the view that stand for real files and folders: links, or pointer files where links are forbidden."""

import _io
import os
import stat
import sys

from tpuready.guard.system import is_folder, link_target, raw

_POINTER = b"tpuready: this file stands for\n"
_LARGEST_POINTER = 1 << 16


class Links:
    """Symbolic links, through which any native code can read."""

    def make(self, real: str, entry: str) -> None:
        """Create a proxy."""
        raw.symlink(real, entry, os.name == "nt" and is_folder(real))

    def target(self, entry: str) -> str | None:
        """Give the path that an entry points to, if it does."""
        return link_target(entry)


class Pointers(Links):
    """What Windows allows without Developer Mode: a junction for a folder, and for a file one that holds its path."""

    def make(self, real: str, entry: str) -> None:
        if not (is_folder(real) and _join(real, entry)):
            with _io.open(entry, "wb") as file:
                file.write(_POINTER + os.fsencode(real))

    def target(self, entry: str) -> str | None:
        if (target := link_target(entry)) is not None:
            return target
        try:
            status = raw.stat(entry)
            if not stat.S_ISREG(status.st_mode) or status.st_size > _LARGEST_POINTER:
                return None
            with _io.open(entry, "rb") as file:
                return os.fsdecode(file.read()) if file.read(len(_POINTER)) == _POINTER else None
        except OSError:
            return None


def _join(real: str, entry: str) -> bool:
    try:
        if sys.platform == "win32":
            import _winapi

            _winapi.CreateJunction(real, entry)
        else:
            raw.symlink(real, entry)
    except OSError:
        return False
    return True
