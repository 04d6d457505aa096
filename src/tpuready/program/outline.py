"""The few facts about a file's text that describe a failure in it. The rehearsal asks the run for all else."""

import ast
import functools
from collections.abc import Iterator


class Outline:
    """Reads a syntax tree, when it is asked."""

    def __init__(self, tree: ast.Module | None = None) -> None:
        self.tree = tree or ast.Module([], [])

    @functools.cached_property
    def assigned(self) -> frozenset[str]:
        """The names and attributes that it gives a value."""
        stored = (node for node in ast.walk(self.tree) if isinstance(getattr(node, "ctx", None), ast.Store))
        return frozenset(getattr(node, "id", None) or getattr(node, "attr", "") for node in stored)

    def assignments(self, variable: str) -> list[int]:
        """Return the lines that give a variable a value."""
        return [node.lineno for node in _names_in(self.tree, ast.Store) if node.id == variable]

    def names_read(self, lines: set[int]) -> list[str]:
        """Return the variables in the expressions that begin on some lines."""
        begun = (node for node in ast.walk(self.tree) if isinstance(node, ast.expr) and node.lineno in lines)
        return list(dict.fromkeys(name.id for node in begun for name in _names_in(node, ast.Load)))

    def loop_around(self, line: int) -> tuple[int, int] | None:
        """Return the first and the last line of the innermost loop that holds a line."""
        loops = (node for node in ast.walk(self.tree) if isinstance(node, ast.For | ast.While | ast.ListComp))
        spans = ((node.lineno, node.end_lineno or 0) for node in loops)
        return max(((first, last) for first, last in spans if first <= line <= last), default=None)


def _names_in(tree: ast.AST, use: type) -> Iterator[ast.Name]:
    return (node for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, use))
