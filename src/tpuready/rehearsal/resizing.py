"""The steps that the parent may ask for again with a smaller batch."""

from collections.abc import Callable

from tpuready.records.compiling import Module
from tpuready.records.observations import Resize, Resized

_lowerers: list[Callable[[int], Module]] = []


def register(lower_with_rows: Callable[[int], Module]) -> int:
    """Return the number by which the parent knows a lowered step."""
    _lowerers.append(lower_with_rows)
    return len(_lowerers) - 1


def answer(request: Resize) -> Resized:
    """Lower a step again. That fails for one with the batch size written into it."""
    try:
        return Resized(_lowerers[request.number](request.rows))
    except Exception:
        return Resized(None)
