"""Parsing of cells, and syntax errors as findings."""

import ast
import sys
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from tpuready.program.model import Cell, Program
from tpuready.records.codes import Code
from tpuready.records.findings import Finding
from tpuready.records.location import Location

# The parser reports NUL bytes, lone surrogates and very deep nesting with errors other than SyntaxError.
_REFUSALS = (SyntaxError, ValueError, RecursionError, MemoryError)
# Python reads a sum of about 3,000 terms, fewer from deep in a call stack. Each term is a level of the syntax tree.
_FRAMES_TO_CHECK = 50
_FRAMES_TO_PARSE = 200  # more, so that whatever passes the check has a tree
_FRAMES_TO_WALK = 40_000  # a visitor takes several frames a level


@contextmanager
def _more_frames(count: int) -> Iterator[None]:
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + count)
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


def deep_trees() -> AbstractContextManager[None]:
    """Make room to walk or compile any tree that `parse` returns. Parse outside it, or the C stack may overflow."""
    return _more_frames(_FRAMES_TO_WALK)


def parse_file(source: str | bytes, name: str) -> ast.Module:
    """Return the syntax tree of whatever Python can run, or raise as Python would."""
    with _more_frames(_FRAMES_TO_PARSE):
        return ast.parse(source, name)


def parse(python: str) -> ast.Module | None:
    """Return the syntax tree, or None if the text is not Python."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return parse_file(python, "<unknown>")
    except _REFUSALS:
        return None


def character_column(line: str, byte_offset: int) -> int:
    """Convert a column of the `ast` module, which counts UTF-8 bytes, to characters."""
    return len(line.encode()[:byte_offset].decode(errors="ignore"))


def syntax_errors(program: Program) -> list[Finding]:
    """Return the first syntax error of each cell."""
    refused = ((cell, refusal(program, cell)) for cell in program.cells if not cell.may_raise)
    return [_finding(program.path, cell, error) for cell, error in refused if error]


def refusal(program: Program, cell: Cell) -> Exception | None:
    """Return why Python cannot compile a cell, if it cannot."""
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT if program.is_notebook else 0
    try:
        with warnings.catch_warnings(action="ignore"), _more_frames(_FRAMES_TO_CHECK):
            # A name that is no file keeps Python from reading the untranslated line to work out columns.
            compile(cell.python, "<cell>", "exec", flags, dont_inherit=True)
    except _REFUSALS as error:
        # IPython compiles each statement alone, so that any of them may import from `__future__`.
        is_late = str(error).startswith("from __future__ imports must occur")
        return None if is_late and (program.is_notebook or program.is_exported) else error
    return None


def _finding(path: str, cell: Cell, error: Exception) -> Finding:
    line, column, end_column, detail = 1, None, None, str(error) or "the code is nested too deeply"
    if isinstance(error, SyntaxError):
        detail = error.msg
        line = min(error.lineno or 1, cell.source.rstrip("\n").count("\n") + 1)
        if (
            error.offset
            and line == error.lineno
            and cell.source.split("\n")[line - 1] == cell.python.split("\n")[line - 1]
        ):
            column = error.offset - 1
            end_column = max((error.end_offset or 0) - 1 if error.end_lineno == line else 0, column + 1)
    return Finding(
        code=Code.PROGRAM_ERROR,
        severity="error",
        message=f"{type(error).__name__}: {detail}",
        help="Python cannot read this line, on a TPU or anywhere else; correct it and check again",
        location=Location(path, line, cell.number, column, end_column),
    )
