"""Telling whether a failing statement uses anything that a cut, a skipped step or made-up data has touched.

Names are followed through the program's text, whatever their scope and order. In doubt, a name counts as touched.
"""

import ast
import builtins
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from tpuready.program.syntax import deep_trees
from tpuready.records.location import Location
from tpuready.records.observations import Stack
from tpuready.rehearsal.frames import called_name, entries, module_of
from tpuready.rehearsal.session import Session

_READS = re.compile(
    r"open|load|read|restore|latest|from_|glob|list_?(dir|files)|iterdir|scandir|walk|exists|getsize|dataset|fetch"
    r"|get_file|^(eval|exec|globals|locals|vars)$",
    re.IGNORECASE,
)
_ABOUT_VALUES = re.compile(r"\d|None|NaN|\bnan\b|[Ee]mpty|[Ss]hape|length|exist|found|missing")
_ABOUT_LACK = re.compile(r"None|NaN|[Ee]mpty|at least one|zero-size|exist|found|missing|[(\[,] ?0[,)\]]")
_FRAMEWORKS = {"jax", "jaxlib", "flax", "optax", "orbax", "chex", "equinox", "keras", "tf_keras", "tensorflow"}
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


@dataclass
class _Statement:
    """A simple statement, or the head of a compound one."""

    node: ast.stmt
    parts: list[ast.AST]
    """Its expressions, and those of the loops and tests that decide whether it runs."""
    owners: set[str]
    """The functions and classes that it lies in."""
    is_touched: bool
    names: set[str] = field(default_factory=set)
    changed: set[str] = field(default_factory=set)
    """The names that it sets, or whose values it may change."""


def own_cause(session: Session, error: BaseException, stack: Stack) -> Location | None:
    """Return the line that gave a library what it refused, if that would be the same in the real run."""
    if not stack or not session.departures or not isinstance(error, ValueError | TypeError | NotImplementedError):
        return None
    with deep_trees():
        statements = {
            (source.path, source.cell): list(_statements(source.tree, _lines(session, source.path, source.cell)))
            for source in list(session.code.sources.values())
        }
    touched = _spread([each for group in statements.values() for each in group], _imported(session))
    place = stack[-1]
    neighbours = statements[place.path, place.cell]
    failing = _innermost(neighbours, place)
    if failing is None:
        return None
    if not failing.is_touched or _refuses_a_constant(failing, str(error), touched):
        return place
    # An object that works in the background, as a checkpointer does, raises when it is next waited for.
    earlier = (each for each in reversed(neighbours) if each.node.lineno < failing.node.lineno)
    if owner := _receiver(failing):
        request = next((each for each in earlier if _receiver(each) == owner), None)
        if request and _refuses_a_constant(request, str(error), touched):
            return Location(place.path, request.node.lineno, place.cell)
    return None


def is_structural(session: Session, error: BaseException) -> bool:
    """Say whether a framework refused something that no value and no list of the program's seems to have a part in."""
    passed = [entry.tb_frame for entry in entries(error.__traceback__)]
    is_refusal = isinstance(error, ValueError | TypeError) or type(error).__module__ == "flax.errors"
    if not is_refusal or module_of(passed[-1]).partition(".")[0] not in _FRAMEWORKS or _ABOUT_LACK.search(str(error)):
        return False
    own = (frame for frame in passed if session.code.locate(frame))
    values = [value for frame in own for value in (*frame.f_locals.values(), *frame.f_globals.values())]
    values += [member for value in values if isinstance(value, dict) for member in list(value.values())[:100]]
    lengths = {str(len(value)) for value in values if type(value) is list and value and _is_measured(value[0])}
    return lengths.isdisjoint(re.findall(r"\d+", str(error)))


def _is_measured(value: object) -> bool:
    """Say whether a loop may have collected a value, as it does losses and predictions."""
    return isinstance(value, float) or hasattr(type(value), "dtype")


def _receiver(statement: _Statement) -> str | None:
    """Return the object whose method a statement calls."""
    function = getattr(getattr(statement.node, "value", None), "func", None)
    return ast.unparse(function.value) if isinstance(function, ast.Attribute) else None


def _lines(session: Session, path: str, cell: int | None) -> set[int]:
    return {place.line for place in list(session.departures) if (place.path, place.cell) == (path, cell)}


def _statements(
    node: ast.AST, lines: set[int], heads: tuple[ast.AST, ...] = (), owners: tuple[str, ...] = (), touched: bool = False
) -> Iterator[_Statement]:
    """Yield the statements inside a node. Those at `lines`, or in a loop that starts there, are touched."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.ExceptHandler | ast.match_case):
            yield from _statements(child, lines, heads, owners, touched=True)
        if not isinstance(child, ast.stmt):
            continue
        own = tuple(each for each in ast.iter_child_nodes(child) if isinstance(each, ast.expr | ast.withitem))
        parts = [part for head in (*heads, *own) for part in ast.walk(head)]
        body = getattr(child, "body", None)
        last = max(child.lineno, body[0].lineno - 1) if body else child.end_lineno or child.lineno
        is_touched = touched or any(child.lineno <= line <= last for line in lines)
        yield _Statement(child, parts, set(owners), is_touched or any(map(_reads_outside, parts)))
        if isinstance(child, _FUNCTIONS):
            yield from _statements(child, lines, heads, (*owners, child.name), is_touched)
        else:
            yield from _statements(child, lines, (*heads, *own), owners, is_touched)


def _reads_outside(node: ast.AST) -> bool:
    """A file may be made up, or written by a loop that was cut."""
    return bool(_READS.search(called_name(node)))


def _imported(session: Session) -> set[str]:
    """Return the names of libraries and their members, through which no value of the program's travels."""
    own = {part for source in session.code.sources.values() for part in re.split(r"[/\\.]", source.path)}
    names = set(dir(builtins)) - _stored(session)
    for node in (node for tree in session.code.trees() for node in ast.walk(tree)):
        if isinstance(node, ast.Import | ast.ImportFrom) and not getattr(node, "level", 0):
            for alias in node.names:
                if (getattr(node, "module", None) or alias.name).partition(".")[0] not in own:
                    names.add(alias.asname or alias.name.partition(".")[0])
    return names


def _stored(session: Session) -> set[str]:
    nodes = (node for tree in session.code.trees() for node in ast.walk(tree))
    return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}


def _spread(statements: list[_Statement], libraries: set[str]) -> set[str]:
    """Mark each statement that shares a name with a touched one that may change it, and return the touched names."""
    touched: set[str] = set()
    constants = _constants(statements)
    for each in statements:
        for part in each.parts:
            if isinstance(part, ast.Name | ast.Attribute) and _is_own(part, libraries):
                name = part.id if isinstance(part, ast.Name) else part.attr
                each.names.add(name)
                if name not in constants or isinstance(part.ctx, ast.Store):
                    each.changed.add(name)
        if isinstance(each.node, ast.FunctionDef | ast.AsyncFunctionDef):
            touched.update(argument.arg for argument in ast.walk(each.node.args) if isinstance(argument, ast.arg))
    size = -1
    while size < len(touched):
        size = len(touched)
        for each in statements:
            each.is_touched = each.is_touched or not touched.isdisjoint(each.names | each.owners)
            if each.is_touched:
                touched |= each.changed | each.owners
    return touched


def _constants(statements: list[_Statement]) -> set[str]:
    """Return the names that only ever hold a number or a text, which no call can change."""
    constant: set[str] = set()
    other: set[str] = set()
    for each in statements:
        is_constant = isinstance(each.node, ast.Assign) and isinstance(each.node.value, ast.Constant)
        stored = (part.id for part in each.parts if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store))
        (constant if is_constant else other).update(stored)
    return constant - other


def _is_own(node: ast.AST, libraries: set[str]) -> bool:
    """Say whether a node is a name, or an attribute, that does not lead into a library."""
    root = node
    while isinstance(root, ast.Attribute):
        root = root.value
    return isinstance(root, ast.Name) and root.id not in libraries and not root.id.startswith("__tpuready")


def _innermost(statements: list[_Statement], place: Location) -> _Statement | None:
    around = [each for each in statements if each.node.lineno <= place.line <= (each.node.end_lineno or 0)]
    return around[-1] if around else None


def _refuses_a_constant(failing: _Statement, message: str, touched: set[str]) -> bool:
    """Say whether the message is about a call's first argument, which is plain text, as a path to save to is."""
    call = getattr(failing.node, "value", None)
    if not isinstance(call, ast.Call) or not call.args or _reads_outside(call):
        return False
    parts = list(ast.walk(call.args[0]))
    if any(isinstance(part, ast.Name) and part.id in touched for part in parts):
        return False
    texts = [part.value for part in parts if isinstance(part, ast.Constant) and isinstance(part.value, str)]
    quoted = [text for text in texts if len(text) > 2 and re.search(rf"(?<!\w){re.escape(text)}(?!\w)", message)]
    return bool(quoted) and not _ABOUT_VALUES.search(message.replace(quoted[0], ""))
