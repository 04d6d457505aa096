"""How a check tells its caller what it is doing."""

from collections.abc import Callable
from dataclasses import dataclass


def _quiet(text: str) -> None:
    return None


@dataclass(frozen=True)
class Listener:
    """Where a check tells what it is doing."""

    progress: Callable[[str], None] = _quiet
    notice: Callable[[str], None] = _quiet
    output: Callable[[str], None] | None = None
    """Gets each line that the program prints."""
    reports_interrupt: bool = False
    """Ctrl-C gives the report so far, in place of a KeyboardInterrupt."""
