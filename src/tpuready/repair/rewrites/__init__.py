"""One rewrite a file. Each has `patches(code, finding)`, which yields its offers, best first, or raises `Unfit`."""

import contextlib
import importlib
from dataclasses import replace

from tpuready.records.findings import Finding
from tpuready.repair.patch import Patches
from tpuready.repair.source.code import Code, Unfit
from tpuready.repair.table import REWRITES


def patches(code: Code, finding: Finding) -> Patches:
    """Yield every repair that applies to a finding."""
    for name in REWRITES.get(finding.code, ()):
        with contextlib.suppress(Unfit):
            for patch in importlib.import_module(f"{__name__}.{name}").patches(code, finding):
                yield replace(patch, rewrite=name)
