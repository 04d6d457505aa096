"""The folder that takes a program's writes, and its removal."""

import contextlib
import os
import stat
import sys
import tempfile
import time

import filelock

from tpuready.guard import trees
from tpuready.guard.linux import mount_table
from tpuready.guard.paths import within

_PREFIX = "tpuready-check-"
_IN_MEMORY = {"tmpfs", "ramfs"}
# A folder this young may belong to a check that has yet to lock it.
_GRACE_SECONDS = 60


class Scratch:
    """A temporary folder, locked while in use so that later checks can tell when it was abandoned."""

    def __init__(self) -> None:
        parent = _parent()
        _sweep(parent)
        self.path = tempfile.mkdtemp(prefix=_PREFIX, dir=parent)
        self._lock = _lock_of(self.path)
        with contextlib.suppress(OSError, NotImplementedError):  # some network file systems have no locks
            self._lock.acquire()

    def close(self) -> None:
        """Remove the folder."""
        self._lock.release()  # first, because Windows refuses to delete a file that is open
        trees.remove(self.path)


def is_in_memory(folder: str) -> bool:
    """Say whether a folder's files are kept in memory."""
    mounts = mount_table()
    holder = max((point for point in mounts if within(folder, point)), key=len, default="")
    return mounts.get(holder) in _IN_MEMORY


def _parent() -> str:
    """Prefer a temporary folder on disk, since checkpoints can outgrow memory."""
    usual = os.path.realpath(tempfile.gettempdir())
    for folder in (usual, os.path.realpath("/var/tmp")):
        # macOS's usual folder has so long a name that the sockets of multiprocessing do not fit below it.
        is_suitable = not is_in_memory(folder) and not within(folder, "/private/var/folders")
        if is_suitable and os.access(folder, os.W_OK | os.X_OK):
            return folder
    return usual


def _lock_of(folder: str) -> filelock.BaseFileLock:
    return filelock.FileLock(os.path.join(folder, "lock"), timeout=0, thread_local=False)


def _sweep(parent: str) -> None:
    """Remove what a power cut, or the killing of every process of a check, left behind."""
    with contextlib.suppress(OSError):
        for name in os.listdir(parent):
            path = os.path.join(parent, name)
            if name.startswith(_PREFIX) and _is_abandoned(path):
                trees.remove(path)


def _is_abandoned(path: str) -> bool:
    try:
        status = os.lstat(path)
        is_ours = stat.S_ISDIR(status.st_mode) and (sys.platform == "win32" or status.st_uid == os.getuid())
        if not is_ours or time.time() - status.st_mtime <= _GRACE_SECONDS:
            return False
        with _lock_of(path):
            return True
    except (OSError, NotImplementedError):  # filelock's Timeout is an OSError too
        return False
