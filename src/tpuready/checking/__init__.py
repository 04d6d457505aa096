"""A whole check: the rehearsal, the compiler and the rules, from a program to a report."""

from importlib import import_module
from typing import TYPE_CHECKING

from tpuready.checking.options import Options

__all__ = ["Options", "check_program"]

if TYPE_CHECKING:
    from tpuready.checking.run import check_program
else:
    # `--help` needs the options, and must not wait for the checker.
    def __getattr__(name: str) -> object:
        if name != "check_program":
            raise AttributeError(f"module 'tpuready.checking' has no attribute {name!r}")
        return import_module("tpuready.checking.run").check_program
