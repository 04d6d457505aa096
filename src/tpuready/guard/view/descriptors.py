"""Descriptors that were opened for reading lead to real files; this finds their names in the view."""

import os
import stat

from tpuready.guard import refusals
from tpuready.guard.paths import within
from tpuready.guard.view.files import View
from tpuready.guard.view.system import exists, path_of, raw


class Descriptors:
    """Remembers the name by which each was opened, which differs from the real one under a map or after a rename."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._opened: dict[int, tuple[os.stat_result, str]] = {}

    def remember(self, descriptor: int, path: str) -> None:
        """Note the absolute path that the program has just opened."""
        self._opened[descriptor] = raw.fstat(descriptor), path

    def name(self, descriptor: int) -> str:
        """Give the path of an open file or folder in the view."""
        place = path_of(descriptor)
        if place is None:
            raise refusals.refuse(refusals.WRITE)
        if within(place, self._view.scratch):
            return place
        status = raw.fstat(descriptor)
        # The number may have been closed and used again, or be a duplicate of another.
        candidates = [self._opened.get(descriptor), *self._opened.values()]
        return next((path for known, path in filter(None, candidates) if os.path.samestat(known, status)), place)

    def copy_up(self, descriptor: int) -> None:
        """Turn a descriptor of a real file into one of its copy, so that its mode, owner and times can be changed."""
        if not self._view.exposes_descriptor(descriptor):
            return
        mode = raw.fstat(descriptor).st_mode
        copy = self._view.copy_up(self.name(descriptor))
        if not exists(copy) or not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
            raise refusals.refuse(refusals.WRITE)
        replacement = raw.open(copy, os.O_RDONLY | getattr(os, "O_BINARY", 0))
        try:
            if stat.S_ISREG(mode):
                raw.lseek(replacement, raw.lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
            raw.dup2(replacement, descriptor, raw.get_inheritable(descriptor))
        finally:
            raw.close(replacement)
