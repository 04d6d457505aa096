"""Rewriting the program's comparisons, counters and clocks so that they go through `Probes`."""

import ast
import functools
from collections.abc import Iterator
from typing import Any

from tpuready.rehearsal.branches import Branches
from tpuready.rehearsal.forecasts import COMPARISONS, Test
from tpuready.rehearsal.frames import called_name
from tpuready.rehearsal.probes import RUNTIME, Probes
from tpuready.rehearsal.session import Session

_CLOCKS = {"time", "monotonic", "perf_counter"}


class Rewriter(ast.NodeTransformer):
    """Passes operands through `Probes`, with every line and column kept. The branches must have been marked before."""

    def __init__(self, session: Session) -> None:
        self._probes, self._branches = session.part(Probes), session.part(Branches)
        self._probed: set[ast.AST] = set()
        self._blocks: list[ast.AST] = []
        """The loops and functions around the node that is visited."""
        self._set_later: set[str] = set()
        """The attributes that a function other than `__init__` sets."""
        self._times: set[str] = set()
        """The names that have been given a time or a span of time, in seconds."""

    def visit_If(self, node: ast.If) -> ast.AST:
        is_open = functools.partial(self._branches.has_unused_arm, self._branches.number_of(node))
        # A limit on the whole run's time may never be reached.
        may_leave = any(
            isinstance(each, ast.Break | ast.Return | ast.Raise) or _is_exit(each) for each in ast.walk(node)
        )
        for part in _parts(node.test):
            if not self._compares_times(part):
                self._probe(part, is_open=is_open, group=node)
            elif not may_leave:
                self._probe(part, is_open=is_open, group=node, reads_clock=True)
        return self.generic_visit(node)

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        if self._is_time(node.value):
            self._times.update(map(ast.unparse, node.targets))
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if not _is_clock(node):
            return self.generic_visit(node)
        return ast.copy_location(ast.Call(_method("clock"), [node], []), node)

    def _compares_times(self, node: ast.expr) -> bool:
        is_order = isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Lt | ast.LtE | ast.Gt | ast.GtE)
        return is_order and any(self._is_time(side) for side in ast.iter_child_nodes(node))

    def _is_time(self, node: ast.AST) -> bool:
        if isinstance(node, ast.BinOp):
            return isinstance(node.op, ast.Add | ast.Sub) and (self._is_time(node.right) or self._is_time(node.left))
        return _is_clock(node) or (_is_plain(node) and ast.unparse(node) in self._times)

    def visit_While(self, node: ast.While) -> ast.AST:
        for part in _parts(node.test):
            self._probe(part, ends_loop=True, group=node)
        return self._visit_block(node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        """A remainder is also tested outside any `if`, as in `return step % self.every == 0`."""
        if node not in self._probed and _is_remainder(node.left):
            self._probe(node, group=node)
        return self.generic_visit(node)

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.op, ast.Add) and _is_plain(node.target) and self._blocks and not self._is_reset(node.target):
            old = ast.parse(ast.unparse(node.target), mode="eval").body
            for part in ast.walk(old):
                ast.copy_location(part, node.target)
            node.value = _call("count", self._probes.counters, old, node.value)
            self._probes.counters += 1
        return node

    def _visit_block(self, node: ast.AST) -> ast.AST:
        self._blocks.append(node)
        self.generic_visit(node)
        self._blocks.pop()
        return node

    visit_For = visit_AsyncFunctionDef = _visit_block

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        """A generator is a source of data, whose place in that data is its own affair."""
        is_generator = any(isinstance(each, ast.Yield | ast.YieldFrom) for each in ast.walk(node))
        return node if is_generator else self._visit_block(node)

    def visit_Module(self, node: ast.Module) -> ast.AST:
        methods = (each for each in ast.walk(node) if isinstance(each, ast.FunctionDef) and each.name != "__init__")
        self._set_later = {name for method in methods for name in _assigned(method) if "." in name}
        return self.generic_visit(node)

    def _is_reset(self, target: ast.expr) -> bool:
        """A counter that is also set anew may never reach what the turns that were left out would add up to."""
        name = ast.unparse(target)
        return name in self._set_later or name in _assigned(self._blocks[-1])

    def _probe(self, node: ast.expr, **traits: Any) -> None:
        number = len(self._probes.tests)
        if isinstance(node, ast.BinOp) and _is_remainder(node):
            self._probes.tests.append(Test("NotEq", **traits))
            _probe_remainder(node, number, is_last=True)
        elif isinstance(node, ast.Compare) and _may_compare_numbers(node):
            self._probes.tests.append(Test(type(node.ops[0]).__name__, **traits))
            self._probed.add(node)
            if isinstance(node.left, ast.BinOp) and _is_remainder(node.left):
                _probe_remainder(node.left, number, is_last=False)
            else:
                node.left = _call("value", number, node.left)
            node.comparators[0] = _call("limit", number, node.comparators[0])


def _assigned(node: ast.AST) -> Iterator[str]:
    """Yield the targets of the plain assignments inside a node."""
    targets = (target for each in ast.walk(node) if isinstance(each, ast.Assign) for target in each.targets)
    return (ast.unparse(part) for target in targets for part in ast.walk(target) if _is_plain(part))


def _probe_remainder(node: ast.BinOp, number: int, is_last: bool) -> None:
    node.left = _call("value", number, node.left)
    node.right = _call("modulus", number, node.right, ast.copy_location(ast.Constant(is_last), node.right))


def _call(method: str, number: int, *arguments: ast.expr) -> ast.expr:
    return ast.copy_location(ast.Call(_method(method), [ast.Constant(number), *arguments], []), arguments[-1])


def _method(name: str) -> ast.expr:
    return ast.Attribute(ast.Name(RUNTIME, ast.Load()), name, ast.Load())


def _is_clock(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and called_name(node) in _CLOCKS and not node.args and not node.keywords


def _is_exit(node: ast.AST) -> bool:
    return called_name(node) in ("exit", "_exit", "quit")


def _parts(test: ast.expr) -> Iterator[ast.expr]:
    """Yield what `and`, `or` and `not` join."""
    if isinstance(test, ast.BoolOp):
        for value in test.values:
            yield from _parts(value)
    elif isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        yield from _parts(test.operand)
    else:
        yield test


def _is_remainder(node: ast.expr) -> bool:
    return isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod) and not isinstance(node.left, ast.Constant)


def _may_compare_numbers(node: ast.Compare) -> bool:
    sides = (node.left, *node.comparators)
    has_text = any(isinstance(side, ast.Constant) and not isinstance(side.value, int | float) for side in sides)
    return len(node.ops) == 1 and type(node.ops[0]).__name__ in COMPARISONS and not has_text


def _is_plain(target: ast.AST) -> bool:
    """Say whether reading a target once more costs nothing: a name, or its attributes and constant keys."""
    while isinstance(target, ast.Attribute) or (
        isinstance(target, ast.Subscript) and isinstance(target.slice, ast.Constant)
    ):
        target = target.value
    return isinstance(target, ast.Name)
