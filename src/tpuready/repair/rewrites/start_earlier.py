"""A call or a setting that came too late moves above the statement that starts JAX's back end."""

import contextlib
from collections.abc import Iterator

import libcst as cst

from tpuready.records.codes import Code
from tpuready.records.findings import Finding
from tpuready.records.start_up import LateStart
from tpuready.repair.rewrite import Patch, Patches, rewrite
from tpuready.repair.source import names, ordering
from tpuready.repair.source.code import SourceCode, Statement, Unfit, body_of, need
from tpuready.repair.source.draft import Draft

_PLATFORM_OPTIONS = ("jax_platforms", "jax_platform_name")


@rewrite(LateStart, Code.START_UP_ORDER)
def patches(code: SourceCode, finding: Finding, facts: LateStart) -> Patches:
    if facts.name in _PLATFORM_OPTIONS:  # in its right place, it would take the program off the TPU
        return
    late = _with_its_guards(code, need(code.statement_at(finding.location)))
    for start in _starts(code, late, facts):
        if code.function(late) not in (None, code.function(start)) and _reads_locals(code, late):
            continue
        between = code.block(start)
        settings = [
            each for place in facts.settings if (inner := code.statement_at(place)) for each in code.statements(inner)
        ]
        nested = _earlier_in_main(code, late) if late not in between else []
        if any(each in settings or not ordering.are_independent(code, each, late) for each in nested):
            continue
        with contextlib.suppress(Unfit):
            moved, draft = ordering.lifted(code, [late], start, settings=settings), Draft(code)
            draft.move(moved, code.rows_with_comments(start).start, code.margin(start))
            yield Patch(draft.done(), f"moved {facts.name} above the first use of JAX's devices")
            return


def _earlier_in_main(code: SourceCode, late: Statement) -> list[Statement]:
    block = code.block(late)
    return block[: block.index(late)]


def _reads_locals(code: SourceCode, late: Statement) -> bool:
    found = (each for name in code.variables(late) for each in names.definitions(code, name.value, name))
    return any(code.function(each) and not code.holds(late, each) for each in found)


def _with_its_guards(code: SourceCode, statement: Statement) -> Statement:
    """Return the outermost `if` or `try` that is there only for a statement."""
    for outer in code.statements(statement)[1:]:
        is_guard = isinstance(outer, cst.Try) or (isinstance(outer, cst.If) and "__name__" not in code.text(outer.test))
        if not is_guard or body_of(outer) != [statement]:
            break
        statement = outer
    return statement


def _starts(code: SourceCode, late: Statement, facts: LateStart) -> Iterator[Statement]:
    """Yield the statements above which the late one would be early enough, and would still run whenever it did."""
    block = code.block(late)
    for inner in filter(None, map(code.statement_at, reversed(facts.started))):
        for start in code.statements(inner):
            if start in block and code.order(start) < code.order(late):
                yield start
    # A constant at the top of the file starts the back end, and `main` has the call.
    first = code.statement_at(facts.started[0]) if facts.started else None
    around = code.statements(late)[1:]
    if first and len(around) == 1 and _is_main(code, around[0]) and first in body_of(code.module):
        yield first


def _is_main(code: SourceCode, statement: Statement) -> bool:
    if isinstance(statement, cst.FunctionDef):
        return statement.name.value == "main"
    return isinstance(statement, cst.If) and "__name__" in code.text(statement.test)
