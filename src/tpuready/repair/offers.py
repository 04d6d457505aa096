"""Asking the rewrites, none of which may bring a check down."""

import contextlib

from tpuready.program import Program
from tpuready.records.findings import Finding
from tpuready.repair import rewrites
from tpuready.repair.patch import Patches
from tpuready.repair.source.code import Code, Unfit
from tpuready.repair.table import may_repair


def parsed(program: Program, cores: int, hosts: int = 1) -> Code | None:
    """Return a program's tree, or None if LibCST cannot hold it."""
    with contextlib.suppress(Unfit, RecursionError):
        return Code(program, cores, hosts)
    return None


def offers(code: Code | None, finding: Finding) -> Patches:
    """Yield the repairs for a finding, best first."""
    if code and may_repair(finding, code.program.path):
        # Programs come in every shape. One that trips a rewrite has no repair, and still gets its report.
        with contextlib.suppress(Exception):
            yield from rewrites.patches(code, finding)
