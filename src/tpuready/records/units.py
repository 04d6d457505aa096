"""Shapes, sizes and counts as messages spell them."""

import re

from tpuready.records.tensors import Shape

_SIZE = re.compile(r"\s*(\d{1,20}(?:\.\d*)?|\.\d+)\s*(?:([KMGT])i?)?B?\s*", re.IGNORECASE | re.ASCII)


def shape_text(shape: Shape) -> str:
    """Spell a shape such as `(?, ?, 3)`."""
    if shape is None:
        return "(unknown rank)"
    return "(" + ", ".join("?" if size is None else str(size) for size in shape) + (",)" if len(shape) == 1 else ")")


def bytes_text(count: int) -> str:
    """Spell a size in binary units, such as `15.48 GiB`."""
    for unit, size in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if count >= size:
            return f"{count / size:.2f} {unit}"
    return f"{count} bytes"


def parse_bytes(text: str) -> int | None:
    """Read a size such as `6G`, `512 MB` or `1.5GiB`, in powers of 1,024; None if it is no size."""
    if not (match := _SIZE.fullmatch(text)):
        return None
    return int(float(match[1]) * 1024 ** " KMGT".index((match[2] or " ").upper()))


def counted(count: int, singular: str, plural: str | None = None) -> str:
    """Spell a count with its noun, such as `1 row` or `1,024 rows`."""
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"
