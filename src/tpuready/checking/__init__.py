"""A whole check: the rehearsal, the compiler and the rules, from a program to a report."""

from tpuready.checking.options import Options
from tpuready.checking.run import check_program

__all__ = ["Options", "check_program"]
