"""A whole check: the rehearsal, the compiler and the rules, from a program to a report."""

from importlib import import_module
from typing import TYPE_CHECKING

from tpuready.checking.options import Options
from tpuready.checking.run import check_program

__all__ = ["Options", "check", "check_program"]

if TYPE_CHECKING:
    from tpuready.api import check
else:

    def __getattr__(name: str) -> object:
        # `tpuready.checking.check` is a released name for a function of the layer above.
        if name == "check":
            return import_module("tpuready.api").check
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
