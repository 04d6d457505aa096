"""Room for images of one shape: in memory up to a budget, and in a memory-mapped file beyond it."""

import math
import mmap
import os
import sys
import tempfile
import warnings
import weakref
from typing import IO

import numpy as np
import platformdirs

from tpuready.train.images.decode import Array

_MOST_MAPPED = 64 * 2**20
_FAULT_AROUND = 64 * 2**10  # Linux maps this much on each side of what is read


class Store:
    """Numbered slots for uint8 images. Writers take turns; readers need no lock."""

    def __init__(self, count: int, shape: tuple[int, ...], budget: int, folder: str | None) -> None:
        self._shape, self._size, self._folder = shape, math.prod(shape), folder
        # Pages of the file count as the process's memory while they are mapped, so they get a share of the budget.
        self._map_budget = 0 if count * self._size <= budget else min(budget // 8, _MOST_MAPPED)
        # The system hands over this memory only as it is written.
        self._memory = np.empty((min(count, (budget - self._map_budget) // self._size), *shape), np.uint8)
        self._spill_bytes = (count - len(self._memory)) * self._size
        self._spill: tuple[IO[bytes], mmap.mmap] | None = None
        self._spill_failed = False
        self._mapped = 0

    def put(self, slot: int, image: Array) -> bool:
        """Keep an image, and tell whether there was room."""
        if slot < len(self._memory):
            self._memory[slot] = image
            return True
        if self._spill_failed:
            return False
        try:
            file, _ = self._spill or self._open_spill()
            # Written through the file, since a full disk under a mapping kills the process with SIGBUS.
            file.seek((slot - len(self._memory)) * self._size)
            if file.write(image.tobytes()) != self._size:
                raise OSError("the disk is full")
        except OSError as error:
            self._spill_failed = True
            warnings.warn(
                f"cannot cache images on disk ({error}), so those beyond cache_bytes are decoded in every epoch; "
                "set cache_dir to a folder with room",
                stacklevel=1,
            )
        return not self._spill_failed

    def get(self, slot: int) -> Array:
        """Return a kept image, which the caller must not write to."""
        if slot < len(self._memory):
            return self._memory[slot]
        assert self._spill is not None
        mapping = self._spill[1]
        self._mapped += self._size + 2 * _FAULT_AROUND
        if sys.platform != "win32" and self._mapped > self._map_budget:
            self._mapped = 0
            mapping.madvise(mmap.MADV_DONTNEED)  # the pages stay in the system's file cache while it has room
        return np.ndarray(self._shape, np.uint8, mapping, (slot - len(self._memory)) * self._size)

    def _open_spill(self) -> tuple[IO[bytes], mmap.mmap]:
        # Not the temporary folder by default, since that is often kept in memory.
        folder = self._folder or platformdirs.user_cache_dir("tpuready")
        os.makedirs(folder, exist_ok=True)
        file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115 (open for as long as the store lives)
        weakref.finalize(self, file.close)
        file.truncate(self._spill_bytes)
        self._spill = file, mmap.mmap(file.fileno(), self._spill_bytes, access=mmap.ACCESS_READ)
        return self._spill
