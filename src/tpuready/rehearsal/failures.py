"""Describing an exception that the program did not catch."""

import ast
import re
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from types import FrameType

from tpuready.guard import full_disk, inside
from tpuready.records.location import Location
from tpuready.records.observations import Raised, Span
from tpuready.rehearsal import frames, provenance
from tpuready.rehearsal.session import Session, own_fault

_MOST_CHARACTERS = 6000
_USAGE = re.compile(r"Usage|ArgumentTypeError|ArgumentError|ClickException|^Exit$|^Abort$|FlagValueError")
_OWN_FOLDER = str(Path(__file__).parent)


class Unavailable(OSError):
    """The program wants something that the rehearsal cannot give it. The message says what to do."""


def chain(error: BaseException | None) -> Iterator[BaseException]:
    """Yield an exception and those that led to it."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def passed(error: BaseException) -> list[FrameType]:
    """Return the frames that an exception, or one that led to it, passed through."""
    return [entry.tb_frame for link in chain(error) for entry in frames.entries(link.__traceback__)]


def describe(session: Session, error: BaseException) -> Raised:
    """Return the facts about an exception."""
    name = getattr(error, "name", None) if isinstance(error, NameError | AttributeError | ImportError) else None
    if isinstance(error, KeyError) and error.args and isinstance(error.args[0], str):
        name = error.args[0]
    stack = session.code.stack_of(error)
    if cause := provenance.own_cause(session, error, stack):
        stack = (*stack[:-1], cause)
    packages = {frames.module_of(frame).partition(".")[0] for frame in passed(error)}
    raised = Raised(
        types=tuple(kind.__name__ for kind in type(error).__mro__[:-1]),
        message=_text(error),
        stack=stack,
        loop=next(filter(None, (_loop_around(session, place) for place in reversed(stack))), None),
        name=name,
        rehearsal_fault=_rehearsal_fault(error),
        assigned_later=isinstance(error, NameError) and (name is None or _is_assigned(session, name)),
        in_namespace=isinstance(error, ModuleNotFoundError) and _is_shared((name or "").rpartition(".")[0]),
        independent=cause is not None,
        structural=provenance.is_structural(session, error),
        frameworks=tuple(title for package, title in session.frameworks.items() if package in packages),
    )
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        raised = replace(raised, message=f"{error.msg} (line {error.lineno} of {Path(error.filename).name})")
    for describer in session.describers:
        raised = describer(error, raised)
    return replace(raised, internal=raised.rehearsal_fault == own_fault(error))


def behind_exit(session: Session, stop: SystemExit) -> Raised | None:
    """Return the error of the program's that a wrapper, such as Hydra, has caught and turned into an exit."""
    error = stop.__context__
    if stop.code in (None, 0) or not isinstance(error, Exception):
        return None
    # An error that the user's own handler turns into a message is meant, unless it came from a function further in.
    least = 2 if session.code.locate(next(frames.entries(error.__traceback__)).tb_frame) else 1
    is_usage = any(_USAGE.search(kind.__name__) for kind in type(error).__mro__)
    if is_usage or len(session.code.stack_of(error)) < least:
        return None
    return describe(session, error)


def _is_shared(package: str) -> bool:
    """Say whether a package and those above it have no code of their own, so that other packages may add to it."""
    names = [package.rsplit(".", cut)[0] for cut in range(package.count(".") + 1)]
    return all(name in sys.modules and not getattr(sys.modules[name], "__file__", None) for name in names)


def _loop_around(session: Session, place: Location) -> Span | None:
    loops = (
        node for node in ast.walk(session.code.tree_at(place)) if isinstance(node, ast.For | ast.While | ast.ListComp)
    )
    spans = (Span(Location(place.path, node.lineno, place.cell), node.end_lineno or 0) for node in loops)
    return max((span for span in spans if span.holds(place)), key=lambda span: span.start.line, default=None)


def _text(error: BaseException) -> str:
    try:
        text = str(error)
    except Exception:
        return ""
    half = _MOST_CHARACTERS // 2
    return text if len(text) <= _MOST_CHARACTERS else f"{text[:half]} ... {text[-half:]}"


def _is_assigned(session: Session, name: str) -> bool:
    nodes = (node for source in session.code.sources.values() for node in ast.walk(source.tree))
    return any(isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and node.id == name for node in nodes)


def _rehearsal_fault(error: BaseException) -> str | None:
    # Keras raises a copy of an exception, with its own words around the message.
    if said := [str(link) for link in chain(error) if isinstance(link, Unavailable)]:
        return said[-1]
    if isinstance(error, NameError) and "'__tpuready" in str(error):
        return "a check cannot send a module's lambda or inner function to a worker; move it to the module's top level"
    if full_disk.caused(error):
        return full_disk.ADVICE
    if refusal := inside.refusal(error):
        return refusal
    *_, last = frames.entries(error.__traceback__)
    code = last.tb_frame.f_code
    # A pass-through wrapper is the innermost frame when the program calls what it wraps wrongly.
    passes_through = isinstance(error, TypeError) and ("argument" in str(error) or code.co_name in ("each", "_cut"))
    iterates = code.co_filename.endswith("loops.py") and not isinstance(error, NameError | AttributeError)
    if code.co_filename.startswith(_OWN_FOLDER) and not passes_through and not iterates:
        return own_fault(error)
    return None
