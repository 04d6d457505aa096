"""A whole check: the rehearsal, the compiler and the rules, from a path to a report."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path

from tpuready.checking.options import DEFAULT_TIMEOUT, Options
from tpuready.checking.run import check_program
from tpuready.program import load
from tpuready.records.findings import Report
from tpuready.records.tpus import DEFAULT

__all__ = ["Options", "check", "check_program"]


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
) -> Report:
    """Check a script or notebook as `tpuready check` does, and return the report.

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
    return check_program(load(Path(path)), options)
