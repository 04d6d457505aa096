"""Measuring and deleting a tree of folders. The supervisor imports this, so it needs the standard library alone."""

import contextlib
import os
import stat
import sys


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
