"""A check as its callers want it: with the findings that `fix` can repair marked as such."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

from tpuready import checking
from tpuready.checking.listener import Listener
from tpuready.checking.options import Options
from tpuready.checking.standby import Standby
from tpuready.masking import masked
from tpuready.program import Program, load, load_module
from tpuready.records.defaults import DEFAULT_TIMEOUT
from tpuready.records.findings import Report
from tpuready.records.tpus import DEFAULT
from tpuready.repair.marking import marked


def check(
    path: str | PathLike[str],
    tpu: str = DEFAULT,
    *,
    arguments: Sequence[str] = (),
    quick: bool = False,
    maps: Mapping[str, str | PathLike[str]] | None = None,
    allow_network: bool = False,
    shapes: bool = False,
    legacy_keras: bool = False,
    libtpu: str | PathLike[str] | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    cache: bool = True,
    compiler: str = "auto",
    max_memory: str | int | None = None,
    max_scratch: str | int | None = None,
    module: bool = False,
) -> Report:
    """Check a script or notebook as `tpuready check` does, and return the report.

    With `module`, the path is a module's dotted name, as after `python -m`.
    A size is a number of bytes, or text such as "6G". Raises ValueError for wrong usage or unreadable input.
    """
    options = Options(
        tpu=tpu,
        arguments=tuple(map(str, arguments)),
        quick=quick,
        maps={source: Path(folder) for source, folder in (maps or {}).items()},
        allow_network=allow_network,
        shapes=shapes,
        legacy_keras=legacy_keras,
        libtpu=None if libtpu is None else Path(libtpu),
        timeout=timeout,
        cache=cache,
        compiler=compiler,
        max_memory=max_memory,
        max_scratch=max_scratch,
    )
    return check_and_mark(load_module(str(path)) if module else load(Path(path)), options)


def check_and_mark(
    program: Program, options: Options, listener: Listener | None = None, standby: Standby | None = None
) -> Report:
    """Check a loaded program, and set `fixable` on each finding for which a rewrite applies."""
    report = marked(checking.check_program(program, options, listener, standby), program)
    findings = (replace(finding, facts=masked(finding.facts)) for finding in report.findings)
    return replace(report, findings=tuple(findings))
