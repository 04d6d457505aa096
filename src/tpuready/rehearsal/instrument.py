"""Rewriting the program's loops, with every line and column kept, so that they can be cut short."""

import ast
import builtins
import importlib.abc
import importlib.machinery
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from tpuready.program.syntax import deep_trees, parse_file
from tpuready.rehearsal import probes, probing
from tpuready.rehearsal.branches import Branches
from tpuready.rehearsal.frames import SourceFile, is_installed
from tpuready.rehearsal.loops import Loops
from tpuready.rehearsal.session import Session

_RUNTIME = "__tpuready__"
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
# The library's training loops are cut like the user's, but its frames are not the user's.
_LIBRARY = ("tpuready.train.training.", "tpuready.train.recipes.")


def _within(node: ast.AST, barriers: tuple[type[ast.AST], ...]) -> Iterator[ast.AST]:
    pending = [node]
    while pending:
        children = [child for child in ast.iter_child_nodes(pending.pop()) if not isinstance(child, barriers)]
        yield from children
        pending += children


def _holds(loop: ast.AST, kinds: Any, barriers: tuple[type[ast.AST], ...] = _SCOPES) -> bool:
    return any(isinstance(node, kinds) for node in _within(loop, barriers))


def _call(owner: str, method: str, like: ast.AST, *arguments: ast.expr) -> ast.expr:
    call = ast.Call(ast.Attribute(ast.Name(owner, ast.Load()), method, ast.Load()), list(arguments), [])
    return ast.copy_location(call, like)


class _Loops(ast.NodeTransformer):
    # A loop that yields is a source of data: steps run while it is suspended, and it must not be cut for them.

    def visit_For(self, node: ast.For) -> ast.AST:
        self.generic_visit(node)
        if not _holds(node, ast.Yield | ast.YieldFrom):
            leaves = _holds(node, ast.Return) or _holds(node, ast.Break, (*_SCOPES, ast.For, ast.While))
            node.iter = _call(_RUNTIME, "each", node.iter, node.iter, ast.Constant(leaves))
        return node

    def visit_ListComp(self, node: ast.ListComp) -> ast.AST:
        self.generic_visit(node)
        for clause in node.generators:
            if not clause.is_async:
                clause.iter = _call(_RUNTIME, "each", clause.iter, clause.iter, ast.Constant(False))
        return node

    def visit_While(self, node: ast.While) -> ast.AST | list[ast.AST]:
        self.generic_visit(node)
        if _holds(node, ast.Yield | ast.YieldFrom):
            return node
        name, test = f"__tpuready_{node.lineno}_{node.col_offset}__", node.test
        start = ast.Assign([ast.Name(name, ast.Store())], _call(_RUNTIME, "turns", test))
        node.test = ast.copy_location(ast.BoolOp(ast.And(), [test, _call(name, "again", test)]), test)
        end = ast.Expr(_call(name, "close", test))
        return [ast.copy_location(start, test), ast.copy_location(ast.Try([node], [], [], [end]), node)]


class _Keras2(ast.NodeTransformer):
    """Makes `keras` mean `tf_keras`, as TF_USE_LEGACY_KERAS does for `tf.keras` alone."""

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.AST:
        if not node.level and node.module and node.module.partition(".")[0] == "keras":
            node.module = f"tf_{node.module}"
        return node

    def visit_Import(self, node: ast.Import) -> ast.AST:
        for alias in node.names:
            if alias.name.partition(".")[0] == "keras":
                alias.name, alias.asname = f"tf_{alias.name}" if alias.asname else "tf_keras", alias.asname or "keras"
        return node


def instrumented(session: Session, tree: ast.Module) -> ast.Module:
    """Rewrite a tree in place and return it."""
    setattr(builtins, _RUNTIME, session.part(Loops))
    with deep_trees():
        if session.job.legacy_keras:
            _Keras2().visit(tree)
        return ast.fix_missing_locations(_Loops().visit(tree))


def users_own(session: Session, tree: ast.Module, path: str, cell: int | None) -> ast.Module:
    """Rewrite a file or cell of the user's in place, so that its branches are watched too, and return it."""
    setattr(builtins, probes.RUNTIME, session.part(probes.Probes))
    bodies = {function: function.body for function in _for_numba(session, tree)}
    for function in bodies:
        function.body = []
    with deep_trees():
        probing.Rewriter(session).visit(session.part(Branches).marked(tree, path, cell))
    instrumented(session, tree)
    for function, body in bodies.items():
        function.body = body
    return tree


def _for_numba(session: Session, tree: ast.Module) -> Iterator[ast.FunctionDef]:
    """Yield the functions that Numba compiles from their bytecode, in which it would not know the added calls."""
    names: set[str] = set()
    for node in (node for each in (tree, *session.code.cells) for node in each.body):
        if isinstance(node, ast.Import | ast.ImportFrom):
            of_numba = (alias for alias in node.names if getattr(node, "module", alias.name) == "numba")
            names.update(alias.asname or alias.name for alias in of_numba)
    for function in ast.walk(tree) if names else ():
        if isinstance(function, ast.FunctionDef):
            parts = (part for decorator in function.decorator_list for part in ast.walk(decorator))
            if any(isinstance(part, ast.Name) and part.id in names for part in parts):
                yield function


def compiled(tree: ast.Module, name: str, flags: int = 0) -> CodeType:
    """Compile a tree. Left to itself, Python takes a tree only a third as deep as it takes source."""
    with deep_trees():
        return compile(tree, name, "exec", flags, dont_inherit=True)


class _Loader(importlib.machinery.SourceFileLoader):
    def __init__(self, session: Session, name: str, path: str, shown: str | None) -> None:
        super().__init__(name, path)
        self._session = session
        self._shown = shown
        """The file's name in reports, or None for the library's own."""

    def get_code(self, fullname: str) -> CodeType:
        tree = parse_file(self.get_data(self.path), self.path)
        if not self._shown:
            return compiled(instrumented(self._session, tree), self.path)
        self._session.code.sources[self.path] = SourceFile(self._shown, None, tree)
        return compiled(users_own(self._session, tree, self._shown, None), self.path)


class OwnModules(importlib.abc.MetaPathFinder):
    """Loads the modules under the user's folders as the user's own code."""

    def __init__(self, session: Session, folders: dict[Path, str]) -> None:
        """`folders` holds each folder as the program sees it, with its name in reports."""
        self._session = session
        self._folders = folders
        self._installed = {Path(prefix) for prefix in (sys.prefix, sys.base_prefix) if Path(prefix) not in folders}

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        if spec is None or not spec.origin or type(spec.loader) is not importlib.machinery.SourceFileLoader:
            return spec
        shown = None if name.partition(".")[0] == "tpuready" else self._shown(Path(spec.origin))
        if shown or name.startswith(_LIBRARY):
            spec.loader = _Loader(self._session, name, spec.origin, shown)
        return spec

    def _shown(self, file: Path) -> str | None:
        if is_installed(file):
            return None
        for folder, shown in self._folders.items():
            inside_python = any(file.is_relative_to(p) and not folder.is_relative_to(p) for p in self._installed)
            if file.is_relative_to(folder) and not inside_python:
                return os.path.normpath(os.path.join(shown, file.relative_to(folder)))
        return None

    def install(self) -> None:
        """Take the place just before Python's own search of `sys.path`."""
        sys.meta_path.insert(sys.meta_path.index(importlib.machinery.PathFinder), self)
