"""The self-tests that the installed frameworks have passed. The child cannot write, so the parent keeps them."""

import contextlib
from collections.abc import Iterable
from pathlib import Path

from tpuready.compiler import cache
from tpuready.records.observations import SelfTested


def passed() -> tuple[str, ...]:
    """Return their keys. A cache that cannot be read or written counts as empty."""
    with contextlib.suppress(OSError):
        return tuple(sorted(entry.name for entry in _folder().iterdir()))
    return ()


def remember(passes: Iterable[SelfTested]) -> None:
    with contextlib.suppress(OSError):
        for key in (each.key for each in passes if each.key.isalnum()):  # it comes from the program's process
            _folder().mkdir(parents=True, exist_ok=True)
            (_folder() / key).touch()


def _folder() -> Path:
    return cache.default_folder().with_name("self-tests")
