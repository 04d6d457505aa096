"""Tables that this machine lacks, with the columns that the program reads from them."""

import ast
import csv
import functools
import io
import json
import math
import os
import re
import sys
from collections.abc import Callable
from typing import IO, TYPE_CHECKING, Any

from tpuready.importhooks import after_import
from tpuready.records.location import Location
from tpuready.rehearsal.data import callers, hints, places
from tpuready.rehearsal.frames import called_name
from tpuready.rehearsal.session import Session

if TYPE_CHECKING:
    from tpuready.rehearsal.data.columns import Column

SUFFIXES = (".csv", ".tsv", ".jsonl")
_READERS = ("read_csv", "read_table", "read_parquet", "read_feather", "read_json", "read_excel")
_PATH_KEYWORDS = ("filepath_or_buffer", "path", "path_or_buf", "io")
_NUMPY_READERS = ("loadtxt", "genfromtxt")
_KEPT_OPTIONS = ("index_col", "parse_dates", "dtype", "nrows", "chunksize", "iterator", "converters", "usecols")
_WHOLE_TABLE = "drop|iloc|select_dtypes|pop|loadtxt|genfromtxt"
_ROWS, _FEATURES, _MOST_FEATURES = 2048, 8, 4096


def install(session: Session) -> None:
    after_import("pandas", functools.partial(_patch_pandas, session))


def _patch_pandas(session: Session, pandas: Any) -> None:
    for reader in _READERS:
        session.patcher.around(pandas, reader, optional=True)(functools.partial(_read, session))


def _read(session: Session, read: Any, *args: Any, **options: Any) -> Any:
    given = args[0] if args else next((options[key] for key in _PATH_KEYWORDS if key in options), None)
    path = os.fspath(given) if isinstance(given, str | os.PathLike) else ""
    is_missing = places.is_made_up(session, path) or (path and places.can_make_up(session, path))
    if not is_missing or not (place := callers.user(session)):
        return read(*args, **options)
    here = _calls_at(session, place, _READERS)
    found = _columns(session, os.path.basename(path), here.__contains__, options)
    listed = ", ".join(column.name for column in found[:12]) + (" and more" if found[12:] else "")
    places.say_guessed(
        session, f"the table {path} was made up, with the columns {listed}", places.advice(session, path)
    )
    rows = io.StringIO(_as_csv(found, ","))
    kept = {key: options[key] for key in _KEPT_OPTIONS if key in options}
    if "header" in options and options["header"] is None and options.get("names") is None:
        kept.update(header=None, skiprows=1)
    return sys.modules["pandas"].read_csv(rows, **kept)


def _calls_at(session: Session, place: Location | None, functions: tuple[str, ...]) -> set[ast.Call]:
    if place is None:
        return set()
    calls = (node for node in ast.walk(session.code.tree_at(place)) if isinstance(node, ast.Call))
    on_line = {call for call in calls if called_name(call) in functions and call.lineno == place.line}
    return {call for call in on_line if call.col_offset == place.column} or on_line


def _columns(
    session: Session, name: str, is_here: Callable[[ast.Call], bool], options: dict[str, Any]
) -> list["Column"]:
    from tpuready.rehearsal.data import columns
    from tpuready.rehearsal.data.columns import Column, Kind
    from tpuready.rehearsal.data.program_text import Flow

    text, pandas = hints.text(session), sys.modules.get("pandas")
    members = (
        {*dir(pandas.DataFrame), *dir(pandas.Series), *dir(sys.modules["numpy"].ndarray), *dir(str)} if pandas else None
    )
    found = own = columns.read_from(text, Flow(text, is_here, through_libraries=False), members)
    if re.search(r"(?i)train|test|val|dev", name):  # the parts of one data set have the same features
        parts = Flow(text, lambda call: is_here(call) or _reads_a_part(call), through_libraries=False)
        shared = columns.read_from(text, parts, members)
        found = [each for each in shared if each in own or each.kind is not Kind.LABEL or "test" not in name.lower()]
    by_name = {column.name: column for column in found}
    for key in ("names", "usecols", "columns"):
        listed = options.get(key)
        if listed is not None and not callable(listed) and all(isinstance(each, str) for each in listed):
            return [by_name.get(each) or columns.named(each) for each in listed]
    if not found or (text.mentions(_WHOLE_TABLE) and "submission" not in name):
        known = sum(column.kind is Kind.NUMBER for column in found)
        found = found or [columns.named("label")]
        if not any(column.kind in (Kind.TEXT, Kind.DOCUMENT) and not column.choices for column in found):
            found = found + [Column(f"feature_{n}", Kind.NUMBER) for n in range(_feature_count(session) - known)]
    return found


def _reads_a_part(call: ast.Call) -> bool:
    return called_name(call) in _READERS and re.search(r"(?i)train|test|val|dev", ast.unparse(call)) is not None


def _feature_count(session: Session) -> int:
    """Return the length of a row, if the program says what it is, as `reshape(-1, 28, 28, 1)` does."""
    text = hints.text(session)
    for call in (each for each in text.calls if called_name(each) == "reshape"):
        sides = [side for argument in call.args for side in text.constants(argument) if type(side) is int]
        if 1 < math.prod(sides) <= _MOST_FEATURES:
            return math.prod(sides)
    return min(text.setting(r"(?i)(n|num|in|input)_?(features|dim)") or _FEATURES, _MOST_FEATURES)


def _rows(found: list["Column"]) -> list[tuple[Any, ...]]:
    from tpuready.rehearsal.data import columns

    return list(zip(*(columns.values(column, max(_ROWS, 4 * hints.batch_size())) for column in found), strict=True))


def _as_csv(found: list["Column"], delimiter: str, header: bool = True) -> str:
    writer = csv.writer(text := io.StringIO(), delimiter=delimiter, lineterminator="\n")
    writer.writerows([[column.name for column in found]] * header + _rows(found))
    return text.getvalue()


def write(session: Session, name: str, file: IO[bytes]) -> None:
    """Write a table for a reader other than pandas: `csv`, `json` a line at a time, or NumPy."""
    reader = "loads" if name.endswith(".jsonl") else "DictReader"
    calls_here = _calls_at(session, callers.user(session), _NUMPY_READERS)
    found = _columns(session, name, lambda call: not calls_here and called_name(call) == reader, {})
    if name.endswith(".jsonl"):
        names = [column.name for column in found]
        file.writelines(f"{json.dumps(dict(zip(names, row, strict=True)))}\n".encode() for row in _rows(found))
    else:
        has_header = not calls_here and hints.text(session).mentions("DictReader|make_csv_dataset|next")
        file.write(_as_csv(found, "\t" if name.endswith(".tsv") else ",", has_header).encode())
