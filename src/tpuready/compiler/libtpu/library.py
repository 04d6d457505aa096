"""Finding libtpu without loading it."""

import importlib.metadata
import importlib.util
import platform
import sys
from dataclasses import dataclass
from pathlib import Path

from tpuready.records.errors import UsageError


@dataclass(frozen=True)
class Library:
    """A libtpu on this machine."""

    path: Path
    version: str | None

    @property
    def name(self) -> str:
        return f"libtpu {self.version or 'at ' + str(self.path)}"

    @property
    def identity(self) -> str:
        """Changes whenever the compiler does."""
        status = self.path.stat()
        return f"{self.version or (self.path, status.st_mtime_ns)} {status.st_size}"


def find(chosen: Path | None = None) -> Library | None:
    """Return the library at `chosen` (the file, or a folder that it was installed to), else the installed one."""
    if chosen is None:
        spec = importlib.util.find_spec("libtpu")
        path = Path(spec.origin).with_name("libtpu.so") if spec and spec.origin else None
        return _described(path) if path and path.is_file() else None
    places = ("libtpu.so", "libtpu/libtpu.so", "lib/*/site-packages/libtpu/libtpu.so")
    found = [chosen] if chosen.is_file() else [path for place in places for path in chosen.glob(place)]
    if not found:
        raise UsageError(f"--libtpu: no libtpu.so at {str(chosen)!r}")
    with found[0].open("rb") as file:
        if file.read(4) != b"\x7fELF":
            raise UsageError(f"--libtpu: {str(found[0])!r} is not a shared library; pass the path of a libtpu.so")
    return _described(found[0])


def _described(path: Path) -> Library:
    path = path.resolve()
    beside = importlib.metadata.distributions(name="libtpu", path=[str(path.parent.parent)])
    return Library(path, next((distribution.version for distribution in beside), None))


def why_missing() -> str:
    """Say why libtpu is not here, and what to do."""
    if sys.platform == "linux" and platform.machine() == "x86_64":
        return "libtpu is not installed; install tpuready with its extra `[libtpu]`, or pass --compiler xla"
    return "libtpu exists only for Linux on x86-64; check there, or pass --compiler xla"
