"""Running a script or notebook one statement at a time."""

import __future__

import ast
import asyncio
import builtins
import contextlib
import importlib.machinery
import inspect
import linecache
import os
import re
import sys
import types
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from tpuready.guard import inside
from tpuready.program import Cell
from tpuready.program.syntax import deep_trees, parse, parse_file
from tpuready.records.failures import Raised
from tpuready.records.gaps import GapCode
from tpuready.records.location import Location
from tpuready.records.observations import Ended, Position
from tpuready.rehearsal import failures, interactive
from tpuready.rehearsal.branches import Branches
from tpuready.rehearsal.frames import SourceFile
from tpuready.rehearsal.instrument import OwnModules, compiled, users_own
from tpuready.rehearsal.session import Part, Session

_SET_UP_METHODS = {"add", "compile", "build", "adapt", "append", "extend", "update"}


class Main(Part):
    """The program's `__main__`. A spare child makes it early, since packages such as dill keep the one they find."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._own = sys.modules["__main__"]  # its globals would be cleared if nothing held it
        self.module = sys.modules["__main__"] = types.ModuleType("__main__")


class Runner:
    """Runs the program as `__main__`.

    A notebook goes on past a statement that fails, and a script past a failed import. The names that the statement
    would have set are then unset, so whatever depends on it stops with a NameError rather than use a stale value.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self._program = program = session.job.program
        self._branches = session.part(Branches)
        self._file = inside.resolve(os.path.abspath(program.path))
        self._module = session.part(Main).module
        self._lost: set[str] = set()
        self._texts: dict[str, str] = {}
        session.patcher.around(linecache, "updatecache")(self._read_source)
        self._flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT if program.is_notebook else 0
        session.code.cells.extend(tree for cell in program.cells if (tree := parse(cell.python)))
        folder = Path(inside.resolve(os.path.abspath(program.import_folder)))
        OwnModules(session, {folder: program.import_folder, Path.cwd(): ""}).install()
        interactive.install(program)
        sys.argv = [program.path, *session.job.arguments]
        sys.path.insert(0, str(folder))
        if program.is_notebook:
            os.chdir(folder)  # as Jupyter does
        else:
            self._module.__file__ = self._file
        if program.module:
            self._module.__spec__ = importlib.machinery.ModuleSpec(program.module, None, origin=self._file)
            self._module.__package__ = self._module.__spec__.parent

    def run(self) -> Ended:
        """Run to the end, reporting each failure on the way."""
        try:
            for cell in self._program.cells if self._import_package() else ():
                if not self._run_cell(cell):
                    break
        except SystemExit as stop:
            if not (hidden := failures.behind_exit(self._session, stop)):
                return Ended(None if stop.code in (None, 0) else str(stop.code), self._session.code.stack_of(stop))
            self._session.emit(hidden)
        finally:
            self._branches.report()
        return Ended()

    def _import_package(self) -> bool:
        """Import the package of a module before the module runs, as `python -m` does, and say whether that worked."""
        try:
            if self._module.__package__:
                importlib.import_module(self._module.__package__)
        except Exception as error:
            self._session.emit(failures.describe(self._session, error))
            return False
        return True

    def _read_source(self, from_disk: Callable[..., list[str]], name: str, *args: Any, **kwargs: Any) -> list[str]:
        """Give AutoGraph and `inspect` the text that runs. On disk a cell has no file, and a repair is not yet made."""
        if name not in self._texts:
            return from_disk(name, *args, **kwargs)
        lines = [f"{line}\n" for line in self._texts[name].split("\n")]
        linecache.cache[name] = (len(self._texts[name]), None, lines, name)  # an entry without a time is never stale
        return lines

    def _run_cell(self, cell: Cell) -> bool:
        name = self._file if cell.number is None else f"{self._file}#cell{cell.number}.py"
        try:
            tree = parse_file(cell.python, name)
            compiled(tree, name, self._flags)
        except (SyntaxError, ValueError, RecursionError, MemoryError):  # the parent reports these
            self._lost.add("*")
            return self._program.is_notebook
        self._texts[name] = cell.python
        linecache.updatecache(name)
        self._session.code.sources[name] = SourceFile(self._program.path, cell.number, tree)
        if cell.number is None:
            self._module.__doc__ = ast.get_docstring(tree, clean=False)
        statements = users_own(self._session, tree, self._program.path, cell.number).body
        # joblib sends a function to its workers with the globals that it uses, but not with the built-in names.
        vars(self._module).update({key: value for key, value in vars(builtins).items() if key.startswith("__tpuready")})
        for statement in statements:
            if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant):
                continue
            place = Location(self._program.path, statement.lineno, cell.number)
            self._session.emit(Position(place))
            for prepare in self._session.hooks.statement_begins:
                with contextlib.suppress(OSError):  # the program then finds that the file is missing
                    prepare(place)
            try:
                self._execute(statement, name)
            except SystemExit:
                raise
            except BaseException as error:
                self._failed(statement, place, _with_full_import(statement, failures.describe(self._session, error)))
                if not self._program.is_notebook and not isinstance(statement, ast.Import | ast.ImportFrom):
                    return False
        return True

    def _execute(self, statement: ast.stmt, name: str) -> None:
        code = compiled(ast.Module([statement], []), name, self._flags)
        self._flags |= code.co_flags & __future__.annotations.compiler_flag
        result = eval(code, vars(self._module))
        if code.co_flags & inspect.CO_COROUTINE:
            asyncio.run(result)

    def _failed(self, statement: ast.stmt, place: Location, raised: Raised) -> None:
        missing = re.search(r"name '(\w+)' is not defined", raised.message) if "NameError" in raised.types else None
        if missing and {missing[1], "*"} & self._lost:
            self._session.gap(GapCode.NOT_REACHED, "statements that depend on one that failed were not run")
        else:
            self._session.emit(raised)
        inside_it = [frame.line for frame in raised.stack if (frame.path, frame.cell) == (place.path, place.cell)]
        with deep_trees():
            unset = list(set_from(statement, inside_it[0] if inside_it else place.line))
        for name in unset:
            self._lost.add(name)
            if not isinstance(vars(self._module).get(name), types.ModuleType):
                vars(self._module).pop(name, None)


def _with_full_import(statement: ast.stmt, raised: Raised) -> Raised:
    """Python names only the first missing part of `google.cloud.storage`, and its package is named for all three."""
    if "ImportError" not in raised.types or not (raised.name or "").startswith("google"):
        return raised
    prefix = f"{statement.module}." if isinstance(statement, ast.ImportFrom) else ""
    wanted = [prefix + alias.name for alias in getattr(statement, "names", ()) if isinstance(alias, ast.alias)]
    if full := next((name for name in wanted if name.startswith("google.")), None):
        return replace(
            raised, name=full, in_namespace=True, types=tuple(dict.fromkeys(("ModuleNotFoundError", *raised.types)))
        )
    return raised


def set_from(node: ast.AST, line: int) -> Iterator[str]:
    """Yield the global names that a statement sets, or sets up, at `line` or later."""
    if isinstance(node, ast.stmt) and (node.end_lineno or line) < line:
        return
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        yield node.name
        return
    if isinstance(node, ast.alias):
        yield node.asname or node.name.partition(".")[0]
    elif isinstance(getattr(node, "ctx", None), ast.Store):
        yield from _base_name(node)
    elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in _SET_UP_METHODS:
        yield from _base_name(node.func)
    if not isinstance(node, ast.Lambda | ast.comprehension):
        for child in ast.iter_child_nodes(node):
            yield from set_from(child, line)


def _base_name(node: ast.AST) -> Iterator[str]:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    if isinstance(node, ast.Name):
        yield node.id
