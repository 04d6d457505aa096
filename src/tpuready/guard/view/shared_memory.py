"""Keep the locks and the shared memory of `multiprocessing` in the scratch folder.

The C library makes them in /dev/shm. Landlock could allow that only along with every file of the user's there.
"""

import ctypes
import functools
import mmap
import os
import sys
from typing import Any, Self

from tpuready.guard import linux
from tpuready.guard.view.files import View
from tpuready.importhooks import after_import
from tpuready.patching import Patcher

assert sys.platform == "linux"

_SEMAPHORE_BYTES = 64


def install(view: View, patcher: Patcher) -> None:
    """Patch the modules on which `multiprocessing`, joblib and the `multiprocess` of Hugging Face's data sets build."""

    def place(name: str) -> str:
        return os.path.join(view.temporary, f"shm.{name.lstrip('/')}")

    def patch_memory(module: Any) -> None:
        patcher.replace(module, "shm_open", lambda name, flags, mode=0o777: os.open(place(name), flags, mode))
        patcher.replace(module, "shm_unlink", lambda name: os.unlink(place(name)))

    after_import("_posixshmem", patch_memory)
    after_import("_multiprocessing", functools.partial(_patch_semaphores, patcher, place))


def _patch_semaphores(patcher: Patcher, place: Any, module: Any) -> None:
    class SemLock(module.SemLock):
        """Python's own lock, over a semaphore in a mapped file."""

        name = None
        _memory: mmap.mmap

        def __new__(cls, kind: int, value: int, maxvalue: int, name: str, unlink: bool) -> Self:
            lock = cls._mapping(name, os.O_CREAT | os.O_EXCL, kind, maxvalue)
            linux.call("sem_init", lock.handle, 1, value)
            if unlink:
                os.unlink(place(name))
                lock.name = None
            return lock

        @classmethod
        def _rebuild(cls, handle: int, kind: int, maxvalue: int, name: str | None) -> Self:
            return cls._mapping(name, 0, kind, maxvalue) if name else super()._rebuild(handle, kind, maxvalue, None)

        @classmethod
        def _mapping(cls, name: str, flags: int, kind: int, maxvalue: int) -> Self:
            with open(os.open(place(name), os.O_RDWR | flags, 0o600), "r+b") as file:
                file.truncate(_SEMAPHORE_BYTES)
                memory = mmap.mmap(file.fileno(), _SEMAPHORE_BYTES)
            lock = super()._rebuild(ctypes.addressof(ctypes.c_char.from_buffer(memory)), kind, maxvalue, None)
            lock.name, lock._memory = name, memory
            return lock

    patcher.replace(module, "SemLock", SemLock)
    patcher.replace(module, "sem_unlink", lambda name: os.unlink(place(name)))
