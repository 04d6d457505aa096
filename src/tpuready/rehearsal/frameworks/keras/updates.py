"""Telling the backend's patches when an optimizer is handed gradients."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tpuready.records.findings import Location


@dataclass(frozen=True)
class Update:
    """One call of an optimizer."""

    gradients: Sequence[Any]
    variables: Sequence[Any]
    summed: bool = True
    """The optimizer adds up the cores' gradients."""
    clipped: bool = False
    made_at: Location | None = None
    """The line that made the optimizer, where its own settings are at stake."""


listeners: list[Callable[[Update], None]] = []
_inside = threading.local()


def is_updating() -> bool:
    """Say whether this thread is inside an optimizer."""
    return getattr(_inside, "optimizer", False)


@contextlib.contextmanager
def announced(update: Update) -> Iterator[None]:
    """Announce an update, unless it is one optimizer handing on the gradients to another that it wraps."""
    nested = is_updating()
    if update.clipped or not nested:
        for listener in listeners:
            listener(update)
    _inside.optimizer = True
    try:
        yield
    finally:
        _inside.optimizer = nested
