"""Finding the `except` clause of the user's that would catch an exception, from the code's exception table."""

import dis
import itertools
from collections import ChainMap
from types import FrameType

from tpuready.records.location import Location
from tpuready.rehearsal.frames import UserCode


def catcher(code: UserCode, kind: type[BaseException]) -> Location | None:
    """Return the line of the clause that would catch an exception which is raised now."""
    for owner, frame in code.callers():
        if owner == "user" and (offset := _clause(frame, kind)) is not None and (place := code.locate(frame, offset)):
            return Location(place.path, place.line, place.cell)
    return None


def may_catch(frame: FrameType) -> bool:
    """Say whether a frame is inside a `try` or a `with`, whatever that catches."""
    table = dis.Bytecode(frame.f_code).exception_entries  # type: ignore[attr-defined]
    return any(entry.start <= frame.f_lasti < entry.end for entry in table)


def _clause(frame: FrameType, kind: type[BaseException]) -> int | None:
    """Follow the table outwards. A handler's own code is covered by the entry of the block around it."""
    bytecode, offset = dis.Bytecode(frame.f_code), frame.f_lasti
    table = bytecode.exception_entries  # type: ignore[attr-defined]
    names = ChainMap(frame.f_locals, frame.f_globals, frame.f_builtins)
    instructions = [each for each in bytecode if each.opname not in ("EXTENDED_ARG", "NOT_TAKEN")]
    while entry := next((each for each in table if each.start <= offset < each.end), None):
        offset = entry.target
        first, *rest = (each for each in instructions if each.offset >= offset)
        while first.opname == "PUSH_EXC_INFO" and rest:
            if rest[0].opname == "POP_TOP":  # a bare `except`
                return rest[0].offset
            test = list(itertools.takewhile(lambda each: each.opname.startswith(("LOAD_", "BUILD_TUPLE")), rest))
            if rest[len(test)].opname != "CHECK_EXC_MATCH":  # a `finally`, a `with`, or the end of the clauses
                break
            values = (names.get(each.argval) for each in test if isinstance(each.argval, str))
            if any(isinstance(value, type | tuple) and issubclass(kind, value) for value in values):
                return test[0].offset
            rest = [each for each in rest if each.offset >= rest[len(test) + 1].argval]
    return None
