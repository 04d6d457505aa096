"""What the retired TPU Nodes offered and a TPU VM does not: reported, then supplied so that the run goes on."""

import ast
import os
import sys
from typing import Any, Literal

from tpuready.records.location import Location
from tpuready.records.observations import RetiredAddress
from tpuready.rehearsal import frames
from tpuready.rehearsal.session import Session
from tpuready.rehearsal.tpu_names import routes

SUPPLIED_ADDRESS = "localhost:8470"
_VARIABLES = ("COLAB_TPU_ADDR", "TPU_NAME")
_EXITS = {"exit", "quit", "_exit"}


def report(session: Session, kind: Literal["variable", "no-name", "worker"], name: str, error: Exception) -> None:
    """Report a request that fails with `error` on a TPU VM. Raise it if the program then reaches the TPU otherwise."""
    stack, fallback = session.code.stack(), None
    for place in reversed(stack):
        if handler := _handler_for(session, place, type(error)):
            if _has_other_route(session, place, handler) or (
                kind != "no-name" and _is_harmless(session, place, handler)
            ):
                raise error
            if not _gives_up(handler):
                fallback = Location(place.path, handler.lineno, place.cell)
                break
    session.emit_once(RetiredAddress(kind, name, stack, fallback))


def _attempts(session: Session, place: Location) -> list[ast.Try]:
    attempts = [node for node in ast.walk(session.code.tree_at(place)) if isinstance(node, ast.Try)]
    return [node for node in attempts if node.body[0].lineno <= place.line <= (node.body[-1].end_lineno or 0)]


def _handler_for(session: Session, place: Location, kind: type[Exception]) -> ast.ExceptHandler | None:
    names = {base.__name__ for base in kind.__mro__}
    for attempt in reversed(_attempts(session, place)):
        for handler in attempt.handlers:
            if handler.type is None or names & _words(handler.type):
                return handler
    return None


def _is_harmless(session: Session, place: Location, handler: ast.ExceptHandler) -> bool:
    """Say whether the `try` only prints the address, or the program has a route to the TPU that does not need it."""
    attempt = next(node for node in _attempts(session, place) if handler in node.handlers)
    if _gives_up(handler):
        return False
    only_prints = all(isinstance(line, ast.Expr) for line in attempt.body)
    return only_prints or ("TPUStrategy" not in _words(attempt) and _names_tpu_outside(session, attempt.body))


def _words(node: ast.AST) -> set[str]:
    return {getattr(part, "id", None) or getattr(part, "attr", "") for part in ast.walk(node)}


def _gives_up(code: ast.AST) -> bool:
    return bool(_words(code) & _EXITS) or any(isinstance(node, ast.Raise) for node in ast.walk(code))


def _has_other_route(session: Session, place: Location, handler: ast.ExceptHandler) -> bool:
    """Say whether a handler names the TPU: as the value that the `try` failed to set, or for a resolver."""
    attempt = next(node for node in _attempts(session, place) if handler in node.handlers)
    tried = {ast.unparse(target) for line in attempt.body if isinstance(line, ast.Assign) for target in line.targets}
    if any(ast.unparse(line) == f"{target} = 'local'" for line in handler.body for target in tried):
        return True
    nodes, mentioned = (node for tree in session.code.trees() for node in ast.walk(tree)), _words(handler)
    called = [node for node in nodes if isinstance(node, ast.FunctionDef) and node.name in mentioned]
    return any(route.touches([handler, *called]) for route in routes(session.code.trees()))


def _names_tpu_outside(session: Session, needing_address: list[ast.stmt]) -> bool:
    """Say whether a resolver gets the TPU's name in code that also runs without the address."""
    return any(not route.touches(needing_address) for route in routes(session.code.trees()))


def _supplied(session: Session, variable: str) -> str:
    if variable == "COLAB_TPU_ADDR":
        return SUPPLIED_ADDRESS
    return "local" if session.job.tpu.hosts == 1 else "pod"


def _asked_by_user(session: Session) -> bool:
    callers = frames.outwards(sys._getframe(2))
    caller = next(frame for frame in callers if frames.module_of(frame) not in ("os", __name__))
    return session.code.locate(caller) is not None or "autograph" in caller.f_code.co_filename


def install(session: Session) -> None:
    """Watch the program's reads of the environment."""
    plain: Any = type(os.environ)

    def lookup(environment: Any, name: str) -> str | None:
        try:
            return plain.__getitem__(environment, name)
        except KeyError:
            return None

    class Environment(plain):
        def __getitem__(self, name: str) -> str:
            if name in _VARIABLES and lookup(self, name) is None and _asked_by_user(session):
                report(session, "variable", name, KeyError(name))
                self[name] = _supplied(session, name)
            return plain.__getitem__(self, name)

        def get(self, name: str, default: Any = None) -> Any:
            # A program that asks whether the address exists may well have another way to the TPU.
            if (
                name == "COLAB_TPU_ADDR"
                and lookup(self, name) is None
                and default != "local"
                and _asked_by_user(session)
            ):
                stack = session.code.stack()
                if stack and (kind := _need_for_address(session, stack[-1])):
                    session.emit_once(RetiredAddress(kind, name, stack))
                    self[name] = SUPPLIED_ADDRESS
            value = lookup(self, name)
            return default if value is None else value

        def __contains__(self, name: str) -> bool:
            return self.get(name) is not None

    session.patcher.replace(os.environ, "__class__", Environment)


def _need_for_address(session: Session, place: Location) -> Literal["demand", "probe"] | None:
    """Say what a line that asks for the address does without it: stop the program, miss the TPU, or no harm."""
    if not any("TPUClusterResolver" in _words(tree) for tree in session.code.trees()):
        return None
    with_address: list[ast.stmt] = []
    if statement := _test_at(session, place):
        test = statement.test
        operator = test.ops[0] if isinstance(test, ast.Compare) else getattr(test, "op", None)
        holds_without = isinstance(operator, ast.Not | ast.NotIn | ast.Is)
        if isinstance(statement, ast.Assert):
            stops = not holds_without
        else:
            arms = (statement.body, statement.orelse)
            without, with_address = arms if holds_without else arms[::-1]
            stops = bool(without) and isinstance(without[-1], ast.Raise | ast.Expr) and _gives_up(without[-1])
        if stops and not _attempts(session, place):
            return "demand"
    return None if _names_tpu_outside(session, with_address) else "probe"


def _test_at(session: Session, place: Location) -> ast.Assert | ast.If | None:
    """Return the statement at a line if it tests for the address and nothing else."""
    for node in ast.walk(session.code.tree_at(place)):
        if isinstance(node, ast.Assert | ast.If) and node.lineno == place.line:
            return None if isinstance(node.test, ast.BoolOp) else node
    return None
