"""The compiler's answers, kept on disk by step, target and compiler version."""

import contextlib
import hashlib
import os
import tempfile
from dataclasses import replace
from pathlib import Path

import platformdirs

from tpuready.compiler.serving import decode
from tpuready.masking import masked
from tpuready.records import wire
from tpuready.records.compiling import Answer, Request

_FORMAT = b"3"
_MOST_ENTRIES = 2000


def default_folder() -> Path:
    """Return the folder that `TPUREADY_CACHE` names, or the user's cache folder."""
    return Path(os.environ.get("TPUREADY_CACHE") or platformdirs.user_cache_dir("tpuready")) / "compiler"


class Cache:
    """A folder of small files, each with a checksum. One that is damaged or cannot be written counts as absent."""

    def __init__(self, folder: Path, compiler: str) -> None:
        self._folder = folder
        self._compiler = compiler

    def of(self, compiler: str) -> "Cache":
        """Return the answers of another compiler in the same folder."""
        return Cache(self._folder, compiler)

    def get(self, request: Request) -> Answer | None:
        path = self._path(request)
        try:
            checksum, _, line = path.read_bytes().partition(b"\n")
            return decode(line) if checksum == _checksum(path, line) else None
        except (OSError, ValueError):
            return None

    def put(self, request: Request, answer: Answer) -> None:
        """Store an answer, unless it holds a secret: with masked labels, it would no longer lead to the lines."""
        if masked(answer) != answer:
            return
        path, line = self._path(request), wire.encode(answer)
        with contextlib.suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=self._folder, delete=False) as draft:
                draft.write(_checksum(path, line) + b"\n" + line)
            os.replace(draft.name, path)
            if len(entries := list(self._folder.iterdir())) > _MOST_ENTRIES:
                for old in sorted(entries, key=lambda entry: entry.stat().st_mtime)[: _MOST_ENTRIES // 4]:
                    old.unlink()

    def _path(self, request: Request) -> Path:
        settings = replace(request, module=replace(request.module, code=b""))
        digest = hashlib.sha256(_FORMAT + self._compiler.encode() + wire.encode(settings))
        digest.update(request.module.code)
        return self._folder / digest.hexdigest()


def _checksum(path: Path, line: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + line).hexdigest().encode()
