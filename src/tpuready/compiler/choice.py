"""The back ends, and choosing one."""

from os import PathLike
from pathlib import Path

from tpuready.compiler.backend import Backend
from tpuready.compiler.libtpu import library
from tpuready.compiler.libtpu.backend import Libtpu
from tpuready.compiler.xla.backend import OpenXla
from tpuready.records.errors import UsageError

NAMES = ("auto", "xla", "libtpu")


def choose(name: str = "auto", libtpu: str | PathLike[str] | None = None) -> Backend:
    """Return the back end that `--compiler` and `--libtpu` ask for. `auto` takes libtpu where it is installed."""
    if name not in NAMES:
        raise UsageError(f"--compiler must be one of {', '.join(NAMES)}, not {name[:40]!r}")
    if name == "xla":
        if libtpu is not None:
            raise UsageError("--libtpu chooses libtpu, so it does not go with --compiler xla")
        return OpenXla.installed()
    if found := library.find(None if libtpu is None else Path(libtpu)):
        return Libtpu(found, timer=OpenXla.installed())
    if name == "libtpu":
        raise UsageError(f"--compiler libtpu: {library.why_missing()}")
    return OpenXla.installed()
