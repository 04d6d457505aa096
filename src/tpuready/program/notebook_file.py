"""The JSON of a notebook: its code cells, and where in the file each one's source lies.

This does not use nbformat, which gives no positions, and validates outputs and ids that are often blemished.
"""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from tpuready.records.errors import UsageError

_SEPARATORS = re.compile(r"[\s,:]*")
_JSON = json.JSONDecoder(strict=False)
_SOURCE_KEYS = ("source", "input")  # `input` is notebook format 3's


class Member(NamedTuple):
    """A value inside a JSON object or array, with its span in the text."""

    value: Any
    start: int
    end: int


class CodeCell(NamedTuple):
    number: int
    """Its position among all the cells, from 1."""
    source: str
    may_raise: bool


def code_cells(path: str, data: bytes) -> list[CodeCell]:
    """Return the cells that hold code."""
    notebook = _parse(path, data)
    metadata = _field(notebook, "metadata")
    language = _field(metadata, "kernelspec", "language") or _field(metadata, "language_info", "name")
    if isinstance(language, str) and "python" not in language.lower():
        raise UsageError(f"{path} is a notebook in {language!r}; only Python can be checked")
    cells = _field(notebook, "cells")
    if isinstance(sheets := _field(notebook, "worksheets"), list) and cells is None:
        cells = [cell for sheet in sheets if isinstance(_field(sheet, "cells"), list) for cell in sheet["cells"]]
    if not isinstance(cells, list):
        raise UsageError(f"{path} is a damaged notebook: it has no list of cells")
    code = []
    for number, cell in enumerate(cells, 1):
        if not isinstance(kind := _field(cell, "cell_type"), str):
            raise UsageError(f"{path} is a damaged notebook: cell {number} has no type")
        if kind == "code":
            source = next((cell[key] for key in _SOURCE_KEYS if cell.get(key)), "")
            parts = source if isinstance(source, list) else [source]
            if not all(isinstance(part, str) for part in parts):
                raise UsageError(f"{path} is a damaged notebook: the source of cell {number} is not text")
            tags = _field(cell, "metadata", "tags")
            lacks_ends = "input" in cell and not parts[0].endswith(("\n", "\r"))  # as format 3 allows
            text = ("\n" if lacks_ends else "").join(parts)
            code.append(CodeCell(number, text, isinstance(tags, list) and "raises-exception" in tags))
    return code


def stored_sources(text: str) -> dict[int, Member]:
    """Find the source of each cell that has one, by the cell's number. Raise ValueError or LookupError if damaged."""
    sources = {}
    for number, start in enumerate(_cell_starts(text, text.index("{")), 1):
        cell = _members_by_key(text, start)
        if source := next((cell[key] for key in _SOURCE_KEYS if key in cell and cell[key].value), None):
            sources[number] = source
    return sources


def members(text: str, start: int) -> Iterator[Member]:
    """Yield the items of the JSON array at `start`, or in turn the keys and values of the object there."""
    at = _past_separators(text, start + 1)
    while text[at] not in "]}":
        value, end = _JSON.raw_decode(text, at)
        yield Member(value, at, end)
        at = _past_separators(text, end)


def _parse(path: str, data: bytes) -> Any:
    try:
        return json.loads(data, strict=False)
    except json.JSONDecodeError as error:
        if "\n<<<<<<< " in error.doc:
            raise UsageError(f"{path} is a damaged notebook: it has unresolved merge conflicts") from None
        raise UsageError(f"{path} is a damaged notebook: its JSON breaks at line {error.lineno}") from None
    except (ValueError, RecursionError):
        raise UsageError(f"{path} is not a notebook: it is binary, or text that is not UTF-8") from None


def _field(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _past_separators(text: str, at: int) -> int:
    separators = _SEPARATORS.match(text, at)
    return separators.end() if separators else at


def _members_by_key(text: str, start: int) -> dict[str, Member]:
    found = list(members(text, start)) if text[start] == "{" else []
    return {key.value: value for key, value in zip(found[::2], found[1::2], strict=True)}


def _cell_starts(text: str, start: int) -> Iterator[int]:
    fields = _members_by_key(text, start)
    if "cells" in fields and isinstance(fields["cells"].value, list):
        for cell in members(text, fields["cells"].start):
            yield cell.start
    elif "worksheets" in fields:
        for sheet in members(text, fields["worksheets"].start):
            yield from _cell_starts(text, sheet.start)
