"""The folder that takes a program's writes, and its removal."""

import contextlib
import os
import stat
import sys
import tempfile
import time

from tpuready.guard.linux import mount_table
from tpuready.guard.paths import within

# Version 0.1.0 sweeps the second name and would follow junctions while it does.
_PREFIX = "tpuready-view-" if sys.platform == "win32" else "tpuready-scratch-"
_IN_MEMORY = {"tmpfs", "ramfs"}
# A folder this young may belong to a check that has yet to lock it.
_GRACE_SECONDS = 60


class Scratch:
    """A temporary folder, locked while in use so that later checks can tell when it was abandoned."""

    def __init__(self) -> None:
        parent = _parent()
        _sweep(parent)
        self.path = tempfile.mkdtemp(prefix=_PREFIX, dir=parent)
        self._lock = _lock(self.path)

    def close(self) -> None:
        """Remove the folder."""
        remove(self.path)
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None


def remove(path: str) -> None:
    """Delete a tree whatever its permissions and depth, never following a link."""
    folders = [path]
    for folder in folders:
        with contextlib.suppress(OSError):
            os.chmod(folder, stat.S_IRWXU)
            for entry in list(os.scandir(folder)):
                if _is_true_folder(entry):
                    folders.append(entry.path)
                else:
                    _unlink(entry)
    for folder in reversed(folders):
        with contextlib.suppress(OSError):
            os.rmdir(folder)


def size(path: str) -> int:
    """Count the bytes that a tree takes on its disk, never following a link."""
    total, folders = 0, [path]
    for folder in folders:
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                with contextlib.suppress(OSError):
                    if _is_true_folder(entry):
                        folders.append(entry.path)
                    elif entry.is_file(follow_symlinks=False):
                        # Windows's listings show a stale size for a file that is being written.
                        total += allocated(os.lstat(entry.path))
    return total


def allocated(status: os.stat_result) -> int:
    """Give the bytes that a file takes on its disk, which are few for a sparse one."""
    if sys.platform == "win32":
        return status.st_size
    else:  # noqa: RET505 (mypy follows a platform test only through its else)
        return status.st_blocks * 512


def is_in_memory(folder: str) -> bool:
    """Say whether a folder's files are kept in memory."""
    mounts = mount_table()
    holder = max((point for point in mounts if within(folder, point)), key=len, default="")
    return mounts.get(holder) in _IN_MEMORY


def _is_true_folder(entry: os.DirEntry[str]) -> bool:
    return entry.is_dir(follow_symlinks=False) and not _is_link(entry)


def _is_link(entry: os.DirEntry[str]) -> bool:
    """A junction leads to the user's files as a symbolic link does, though Python takes it for a folder."""
    if sys.platform == "win32":
        return bool(entry.stat(follow_symlinks=False).st_file_attributes & stat.FILE_ATTRIBUTE_REPARSE_POINT)
    else:  # noqa: RET505 (mypy follows a platform test only through its else)
        return entry.is_symlink()


def _unlink(entry: os.DirEntry[str]) -> None:
    with contextlib.suppress(OSError):
        if sys.platform == "win32" and not _is_link(entry):
            os.chmod(entry.path, stat.S_IWRITE)
        os.unlink(entry.path)


def _parent() -> str:
    """Prefer a temporary folder on disk, since checkpoints can outgrow memory."""
    usual = os.path.realpath(tempfile.gettempdir())
    for folder in (usual, os.path.realpath("/var/tmp")):
        # macOS's usual folder has so long a name that the sockets of multiprocessing do not fit below it.
        is_suitable = not is_in_memory(folder) and not within(folder, "/private/var/folders")
        if is_suitable and os.access(folder, os.W_OK | os.X_OK):
            return folder
    return usual


def _lock(folder: str) -> int | None:
    """Lock a folder until the descriptor is closed or this process dies; None if that cannot be done."""
    if sys.platform == "win32":
        # Windows refuses to delete a file that is open.
        path = os.path.join(folder, "lock")
        try:
            return os.open(path, os.O_CREAT | os.O_EXCL | os.O_TEMPORARY)
        except OSError:
            return None
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        return None
    return descriptor


def _sweep(parent: str) -> None:
    """Remove what a power cut, or the killing of every process of a check, left behind."""
    with contextlib.suppress(OSError):
        for path in [os.path.join(parent, name) for name in os.listdir(parent) if name.startswith(_PREFIX)]:
            with contextlib.suppress(OSError):
                status = os.lstat(path)
                ours = stat.S_ISDIR(status.st_mode) and (sys.platform == "win32" or status.st_uid == os.getuid())
                if ours and time.time() - status.st_mtime > _GRACE_SECONDS and (lock := _lock(path)) is not None:
                    os.close(lock)
                    remove(path)
