"""The system's own file functions, which the view is built on and which are never redirected."""

import contextlib
import os
import stat
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

__all__ = ["exists", "is_folder", "link_target", "locked", "path_of", "raw"]

if TYPE_CHECKING:
    import os as raw
else:
    raw = __import__(os.name)

_LONG_PATH = "\\\\?\\"


def link_target(path: str) -> str | None:
    """Give the target of a symbolic link or a junction, and None for anything else."""
    try:
        return raw.readlink(path).removeprefix(_LONG_PATH)
    except (OSError, ValueError):
        return None


def exists(path: str) -> bool:
    """Say whether a name is taken, even by a broken link."""
    try:
        raw.lstat(path)
    except OSError:
        return False
    return True


def is_folder(path: str) -> bool:
    """Say whether a path leads to a folder."""
    try:
        return stat.S_ISDIR(raw.stat(path).st_mode)
    except OSError:
        return False


def path_of(descriptor: int) -> str | None:
    """Give the real path of an open file; None if it has none, like a pipe or a deleted file."""
    status = raw.fstat(descriptor)
    if not status.st_nlink:
        return None
    if sys.platform == "win32":
        import ctypes
        import msvcrt

        name = ctypes.create_unicode_buffer(1 << 15)
        handle = ctypes.c_void_p(msvcrt.get_osfhandle(descriptor))
        ctypes.windll.kernel32.GetFinalPathNameByHandleW(handle, name, len(name), 0)
        path = name.value.removeprefix(_LONG_PATH)
    elif sys.platform == "darwin":
        import fcntl

        if stat.S_ISFIFO(status.st_mode) or stat.S_ISSOCK(status.st_mode):
            return None
        path = os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).partition(b"\0")[0])
    else:
        path = raw.readlink(f"/proc/self/fd/{descriptor}")
    return path if os.path.isabs(path) else None


@contextlib.contextmanager
def locked(path: str) -> Iterator[None]:
    """Wait until no other process holds the lock on a file, and hold it.

    filelock cannot serve here: it calls `os.open`, whose redirect is what takes this lock.
    """
    descriptor = raw.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        _lock(descriptor)
        yield
    finally:
        raw.close(descriptor)


def _lock(descriptor: int) -> None:
    if sys.platform == "win32":
        import msvcrt
        import time

        # The mode that waits does so in steps of a second, and gives up after ten.
        while True:
            with contextlib.suppress(PermissionError):
                msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
                break
            time.sleep(0.002)
    else:
        raw.lockf(descriptor, os.F_LOCK, 0)
