"""Messages that name files. A file's name may hold characters that drive a terminal, so these are spelled out."""

import warnings
from collections.abc import Sequence

from tpuready.records.errors import UsageError
from tpuready.report.layout import visible


class FolderError(UsageError):
    """A folder of images cannot be used as it is."""

    def __init__(self, message: str) -> None:
        super().__init__(visible(message))


class ImageError(FolderError):
    """One file is damaged, missing or too large. The message names it."""


def warn(message: str, stacklevel: int = 1) -> None:
    """Warn as `warnings.warn` would from the caller's place."""
    warnings.warn(visible(message), stacklevel=stacklevel + 1)


def some(names: Sequence[str]) -> str:
    """Spell the first few of many names."""
    return ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")
