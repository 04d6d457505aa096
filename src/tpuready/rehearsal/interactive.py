"""The names that IPython gives a notebook without an import."""

import builtins
from types import SimpleNamespace
from typing import Any

from tpuready.program import Program


def install(program: Program) -> None:
    """Give a notebook, or a script that was exported from one, `display`, `In` and `Out`."""
    if program.is_notebook or program.is_exported:
        for name, value in {"display": _display, "In": [""], "Out": {}}.items():
            vars(builtins).setdefault(name, value)


def _display(*values: Any, display_id: Any = None, **options: Any) -> SimpleNamespace | None:
    """Show nothing. With a `display_id`, IPython returns a handle through which a loop updates the output."""
    return SimpleNamespace(display_id=display_id, display=_display, update=_display) if display_id else None
