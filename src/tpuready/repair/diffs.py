"""Repairs as unified diffs: of the file's bytes for `patch` and `git apply`, and of its cells for people."""

import difflib
import io
import os
import re
from pathlib import Path

from tpuready.program import Program
from tpuready.program.quoting import quotable

_NEEDS_QUOTING = re.compile(rb'[\x00-\x1f\x7f"\\]')


def of_file(path: str, old: bytes, new: bytes) -> bytes:
    """Return the patch that turns a file's old bytes into its new ones, when it is applied in the working folder."""
    return _unified(_header_name(path), old, new)


def of_cells(old: Program, new: Program) -> str:
    """Return a diff of the source text; a notebook's has one part for each changed cell."""
    if old.is_notebook:  # this is then no patch, but a part of the report
        old, new = quotable(old), quotable(new)
    parts = []
    for before, after in zip(old.cells, new.cells, strict=True):
        name = old.path if before.number is None else f"{old.path}:cell {before.number}"
        texts = (name, before.source + "\n" * old.is_notebook, after.source + "\n" * old.is_notebook)
        parts.append(_unified(*(text.encode(errors="backslashreplace") for text in texts)))
    return b"".join(parts).decode()


def _unified(name: bytes, old: bytes, new: bytes) -> bytes:
    # Both tools end a line at a line feed and nowhere else, as `readlines` does.
    before, after = io.BytesIO(old).readlines(), io.BytesIO(new).readlines()
    lines = difflib.diff_bytes(difflib.unified_diff, before, after, name, name)
    return b"".join(line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n" for line in lines)


def _header_name(path: str) -> bytes:
    target, folder = Path(path).resolve(), Path.cwd().resolve()  # neither tool writes through a link
    if target.is_relative_to(folder):
        target = target.relative_to(folder)
    name = os.fsencode(target.as_posix())
    if b"/" in name and not target.is_absolute():
        name = b"./" + name  # `git apply` and `patch -p1` drop the first part, and `patch -p0` does not mind it
    if _NEEDS_QUOTING.search(name) or name != name.strip():
        return b'"' + _NEEDS_QUOTING.sub(lambda match: b"\\%03o" % match[0][0], name) + b'"'
    return name + b"\t" * (b" " in name)
