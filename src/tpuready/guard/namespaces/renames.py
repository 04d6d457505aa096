"""Let renames succeed inside namespaces, where an overlay refuses to move an existing folder or to cross to another."""

import contextlib
import errno
import functools
import os
import shutil
from typing import Any

from tpuready.guard.linux import mount_table
from tpuready.guard.patching import Function, replace_builtins
from tpuready.importhooks import after_import
from tpuready.patching import Patcher


def install(patcher: Patcher) -> None:
    """Make Python's and TensorFlow's renames fall back to copying."""
    replace_builtins({rename: functools.partial(_rename_or_move, rename) for rename in (os.rename, os.replace)})
    after_import("tensorflow.python.lib.io._pywrap_file_io", functools.partial(_patch_tensorflow, patcher))


def _rename_or_move(original: Function, /, src: Any, dst: Any, **folders: int | None) -> None:
    try:
        original(src, dst, **folders)
        return
    except OSError as error:
        if error.errno != errno.EXDEV or any(folders.values()) or os.path.abspath(os.fsdecode(src)) in mount_table():
            raise
    _move(os.fsdecode(src), os.fsdecode(dst))


def _move(src: str, dst: str) -> None:
    if os.path.isdir(src) and not os.path.islink(src):
        with contextlib.suppress(FileNotFoundError):
            os.rmdir(dst)
        os.mkdir(dst)
        for name in os.listdir(src):
            os.rename(os.path.join(src, name), os.path.join(dst, name))
        shutil.copymode(src, dst)
        os.rmdir(src)
    else:
        os.lstat(src)  # a missing source must not cost the destination
        with contextlib.suppress(FileNotFoundError):
            os.unlink(dst)
        shutil.copy2(src, dst, follow_symlinks=False)
        os.unlink(src)


def _patch_tensorflow(patcher: Patcher, file_system: Any) -> None:
    # Optional, because nothing real is at stake: a rename that fails for an overlay is explained as the guard's.
    @patcher.around(file_system, "RenameFile", optional=True)
    def rename_file(original: Function, src: Any, target: Any, overwrite: bool) -> None:
        try:
            original(src, target, overwrite)
        except Exception as error:
            if os.strerror(errno.EXDEV) not in str(error):
                raise
            os.rename(src, target)
