"""Moving a `fit` program from TPUStrategy to Keras 3 on JAX."""

from dataclasses import dataclass, replace

from tpuready.program import Program, syntax_errors
from tpuready.records.codes import Trait
from tpuready.records.findings import Finding
from tpuready.records.gaps import GapTrait
from tpuready.records.location import Location
from tpuready.repair import judging, reached
from tpuready.repair.loop import Outcome, Repairer
from tpuready.repair.porting import obstacles, set_up
from tpuready.repair.source import backend
from tpuready.repair.source.code import SourceCode, Unfit
from tpuready.repair.source.moves import Moves


@dataclass(frozen=True)
class Stuck:
    """Why a program stays as it is, at the lines of its own text."""

    findings: tuple[Finding, ...]
    needs_unsafe: bool = False


def translated(program: Program, cores: int) -> tuple[SourceCode, SourceCode] | Stuck:
    """Return the program as it is and as one for JAX, going by its text alone."""
    if broken := syntax_errors(program):
        return Stuck(tuple(broken))
    try:
        code = SourceCode(program, cores)
        if backend.is_jax(code) and not set_up.has_strategy(code):
            return code, code
        if found := obstacles.found(code):
            return Stuck(tuple(found))
        return code, backend.switched(set_up.replaced(backend.with_keras(code)))
    except (Unfit, RecursionError):
        message = "this file's layout or its TPU set-up is not one that tpuready can rewrite"
        return Stuck((obstacles.finding(_start(program), message, "put the set-up on plain lines of its own"),))


def move(program: Program, repairer: Repairer, cores: int) -> Outcome | Stuck:
    """Return the moved and repaired program, if a step of it compiles and the move has broken nothing."""
    versions = translated(program, cores)
    if isinstance(versions, Stuck):
        return versions
    original, moved = versions
    outcome = repairer.repair(moved.program, moved.lineage)
    if moved.program == program:
        return outcome
    back = Moves(outcome.code or moved, original)
    errors = [back.record(each) for each in outcome.report.findings if each.severity == "error"]
    compiled = any(step.compiled for step in outcome.report.steps)
    if compiled and any(each.has(Trait.ANY_MACHINE) for each in errors):
        old = {each.location for each in repairer.report(program).findings if each.severity == "error"}
        errors = [each for each in errors if not each.has(Trait.ANY_MACHINE) or each.location not in old]
    if errors:
        placed = (each if each.location.line else replace(each, location=_start(program)) for each in errors)
        named = (replace(each, message=f"on JAX, {each.message}", related=()) for each in placed)
        return Stuck(tuple(named), bool(outcome.withheld))
    if not compiled:
        reason = outcome.report.reason or "the program does not reach the TPU"
        return Stuck((obstacles.finding(_start(program), "no step of the moved program compiled", reason),))
    if doubt := _doubt(original, outcome, back, repairer):
        return Stuck((obstacles.finding(_start(program), "the check of the moved program proves nothing", doubt),))
    return outcome


def _doubt(code: SourceCode, moved: Outcome, back: Moves, repairer: Repairer) -> str | None:
    """Say why the moved program is not known to get as far as the original."""
    if failure := judging.check_failed(moved.report):
        return failure.message
    if moved.report.finished:
        return None
    original = repairer.report(code.program)
    reason = moved.report.reason or "it stops before its end"
    stops = (each for each in moved.report.unchecked if each.has(GapTrait.STOP))
    lines = (back.record(line) for each in stops if (line := reached.line_of(each, code.program.path)))
    unreached = reached.Unreached(code, original)
    return reason if original.finished or not all(map(unreached.holds_line, lines)) else None


def _start(program: Program) -> Location:
    return Location(program.path, 1, program.cells[0].number)
