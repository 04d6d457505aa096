"""Writing to a run's folder: one run at a time, and each file whole or not at all."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from tpuready.records.errors import UsageError

_LOCK = ".tpuready-lock"


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Create a folder, and keep other runs out of it until the block ends or this process dies.

    A folder that is created here and stays empty is removed again.
    """
    created = [path for path in (folder, *folder.parents) if not os.path.lexists(path)]
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"cannot write to {folder}: {error.strerror}") from error
    lock = filelock.FileLock(folder / _LOCK, timeout=0)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise UsageError(f"another run is writing to {folder}") from None
    except (OSError, NotImplementedError):
        pass  # Some network file systems have no locks. A folder that cannot be written fails at the first file.
    try:
        yield
    finally:
        with suppress(OSError):  # Windows refuses while the lock is held, and filelock removes the file there.
            (folder / _LOCK).unlink()
        lock.release()
        with suppress(OSError):
            for path in created:
                path.rmdir()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary name, and move that file to `path` once it is on the disk, so `path` is always whole."""
    partial = path.with_name(f".partial-{path.name}")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if error.errno is not None:  # A failed write names no file by itself.
            error.filename = os.fspath(path)
        raise
    finally:
        with suppress(OSError):
            partial.unlink()
    if sys.platform != "win32":  # which cannot open a folder
        handle = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)
