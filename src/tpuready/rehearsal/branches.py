"""Seeing which branches the program does not take, and which functions it does not call."""

import ast
import builtins
from collections.abc import Iterator

from tpuready.records.location import Location
from tpuready.records.observations import NotCalled, NotTaken
from tpuready.rehearsal.session import Part, Session

_RUNTIME = "__tpuready_taken__"
_WITH_WORKERS = {"multiprocessing", "concurrent", "joblib", "dask", "ray", "torch", "grain", "datasets"}


class Branches(Part):
    """The arms of the program's `if` statements, and which of them have run."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._taken: dict[int, bool] = {}
        self._arms: list[NotTaken | None] = []
        """The two arms of each `if`, at an even index and the one after it."""
        self._numbers: dict[ast.If, int] = {}
        self._functions: dict[int, NotCalled] = {}
        """By numbers below zero."""

    def number_of(self, node: ast.If) -> int:
        """Return the index of a marked statement's first arm."""
        return self._numbers[node]

    def has_unused_arm(self, number: int) -> bool:
        return any(self._arms[index] and index not in self._taken for index in (number, number + 1))

    def marked(self, tree: ast.Module, path: str, cell: int | None) -> ast.Module:
        """Make each function and each arm of an `if` record that it ran. The tree is changed in place."""
        setattr(builtins, _RUNTIME, self._taken)
        for node in [node for node in ast.walk(tree) if isinstance(node, ast.If)]:
            self._numbers[node] = len(self._arms)
            for arm in (node.body, node.orelse):
                mark = _mark(len(self._arms), node.test)
                lines = NotTaken(Location(path, arm[0].lineno, cell), arm[-1].end_lineno or 0) if arm else None
                self._arms.append(lines)
                arm.insert(0, mark)
        for function in list(_outer_functions(tree)):
            start = int(ast.get_docstring(function, clean=False) is not None)
            if body := function.body[start:]:
                number = -1 - len(self._functions)
                self._functions[number] = NotCalled(Location(path, body[0].lineno, cell), body[-1].end_lineno or 0)
                function.body.insert(start, _mark(number, body[0]))
        return tree

    def report(self) -> None:
        """Report each arm that never ran although the other one did, and each function that never ran."""
        for index, arm in enumerate(self._arms):
            if arm and index not in self._taken and index ^ 1 in self._taken:
                self._session.emit(arm)
        if self._may_use_workers():
            return
        converted = self._converted_lines()
        for number, body in self._functions.items():
            if number not in self._taken and not any(map(body.holds, converted)):
                self._session.emit(body)

    def _may_use_workers(self) -> bool:
        """Say whether a function may have run in another process, whose marks are not seen."""
        nodes = [node for tree in self._session.code.trees() for node in ast.walk(tree)]
        modules = [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)]
        modules += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
        return any(module.partition(".")[0] in _WITH_WORKERS for module in modules)

    def _converted_lines(self) -> set[Location]:
        """Return the lines from which a framework wrote code of its own, which runs without the marks."""
        code = self._session.code
        origins = (origin for lines in list(code.generated.values()) for origin in lines.values())
        return {
            Location(source.path, line, source.cell) for name, line in origins if (source := code.sources.get(name))
        }


def _outer_functions(node: ast.AST) -> Iterator[ast.FunctionDef]:
    """Yield functions and methods. An inner function may be sent to a worker as code, where a mark would fail."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.FunctionDef):
            yield child
        elif isinstance(child, ast.stmt) and not isinstance(child, ast.AsyncFunctionDef):
            yield from _outer_functions(child)


def _mark(number: int, place: ast.AST) -> ast.stmt:
    mark = ast.parse(f"{_RUNTIME}[{number}] = True").body[0]
    for part in ast.walk(mark):
        ast.copy_location(part, place)
    return mark
