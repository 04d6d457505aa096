"""The pages of zeros that all abstract arrays share. An array is abstract if its data lies in them."""

import math
import mmap
import sys
from collections.abc import Callable
from typing import Any

from tpuready.rehearsal.session import Part, Session

_ALIGNMENT = 64
_SLACK_BYTES = 2**26


class Pages(Part):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._regions: list[Any] = []
        self._views = 0
        self.finders: dict[type, Callable[[Any], int | None]] = {}
        """What gives the address of each of the frameworks' kinds of array."""

    def zeros(self, shape: tuple[int, ...], dtype: Any) -> Any:
        """Return read-only zeros as a NumPy array, which the frameworks wrap without a copy."""
        size = math.prod(shape) * dtype.itemsize
        if not self._regions or self._regions[-1].size < size + _SLACK_BYTES:
            self._regions.append(_region(size + size // 2 + _SLACK_BYTES))
        # Each begins at an address of its own, so that nobody takes two of them for one buffer.
        self._views += 1
        start = self._views * _ALIGNMENT % _SLACK_BYTES
        return self._regions[-1][start : start + size].view(dtype).reshape(shape)

    def hold(self, array: Any) -> bool:
        """Say whether a NumPy or JAX array, or a TensorFlow variable, is abstract."""
        if not self._regions or (address := self._address(array)) is None:
            return False
        return any(0 <= address - region.ctypes.data < region.size for region in self._regions)

    def _address(self, array: Any) -> int | None:
        import numpy as np

        if isinstance(array, np.ndarray):
            return array.__array_interface__["data"][0]
        return next((find(array) for kind, find in self.finders.items() if isinstance(array, kind)), None)


def _region(size: int) -> Any:
    import numpy as np

    if sys.platform == "win32":
        pages = mmap.mmap(-1, size)
    else:
        # The system refuses to promise more memory than it has, but pages that can only be read need no promise.
        pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE, prot=mmap.PROT_READ)
    region = np.frombuffer(pages, np.uint8)
    region.flags.writeable = False
    return region
