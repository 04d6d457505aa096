"""Applying every rule, and drawing the verdict."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from tpuready import doctor
from tpuready.program import Program, syntax_errors
from tpuready.records.compiling import Answer
from tpuready.records.findings import Finding, Location, Report, Step, Unchecked, Verdict
from tpuready.records.gaps import GapCode
from tpuready.records.observations import Ended, Gap, Lowered, NotTaken, Raised, Refused, Stages
from tpuready.records.units import counted
from tpuready.rules import (
    batches,
    exceptions,
    jax_arrays,
    jax_placement,
    memory,
    notebook_services,
    placement,
    refusals,
    scaling,
    setup,
    values,
)
from tpuready.rules.evidence import Evidence
from tpuready.scan import pytorch, removed_api

_RULES: tuple[Callable[[Evidence], Iterable[Finding | Gap]], ...] = (
    setup.addresses,
    setup.generation,
    exceptions.findings,
    refusals.findings,
    placement.findings,
    batches.splits,
    batches.recompilation,
    batches.exhaustion,
    values.out_of_range,
    values.non_finite,
    values.failed_kernels,
    values.randomness,
    scaling.findings,
    jax_arrays.keras_batches,
    jax_placement.idle_cores,
    jax_placement.drifting_cores,
    jax_placement.callbacks,
    jax_placement.unjitted,
)
_ORDER = ("error", "warning", "note")
_MOST_OF_A_KIND = 4


def judge(evidence: Evidence) -> list[Finding | Gap]:
    """Return what the rules make of a rehearsal."""
    return [result for rule in _RULES for result in rule(evidence)]


def conclude(
    evidence: Evidence, programs: Sequence[Program], compiler: str | None, legacy_keras: bool = False
) -> Report:
    """Return the report on a program, given first, and its sibling modules."""
    if not evidence.of(Lowered) and not evidence.of(Refused) and pytorch.is_pytorch(programs):
        # Every other finding and gap would give advice for another framework.
        unchecked = (Unchecked(GapCode.UNSUPPORTED, pytorch.NOT_REHEARSED, fatal=True),)
        return Report("inconclusive", evidence.tpu.name, compiler, unchecked=unchecked, reason=pytorch.NOT_REHEARSED)
    results = judge(evidence)
    scanned = removed_api.scan(programs, legacy_keras=legacy_keras, ran=lambda place: _ran(evidence, place))
    explained = {raised for raised in evidence.of(Raised) if any(_explains(each, raised) for each in scanned)}
    if explained:
        results = judge(replace(evidence, observations=[_unless(explained, seen) for seen in evidence.observations]))
    findings = _distinct(
        [
            *syntax_errors(programs[0]),
            *scanned,
            *doctor.install_findings(programs[0]),
            *notebook_services.findings(evidence, programs),
            *(result for result in results if isinstance(result, Finding)),
        ]
    )
    gaps = [*(result for result in results if isinstance(result, Gap)), *evidence.of(Gap)]
    steps = tuple(dict.fromkeys(_steps(evidence)))
    verdict, reason = _verdict(findings, gaps, steps)
    if reason and not any(gap.fatal for gap in gaps):
        gaps.append(Gap("no-step", reason, fatal=True))
    return Report(
        verdict,
        evidence.tpu.name,
        compiler,
        findings,
        steps,
        tuple(dict.fromkeys((*_skipped(programs[0]), *_unchecked(gaps)))),
        tuple(stage for seen in evidence.of(Stages) for stage in seen.stages),
        reason,
        finished=_finished(evidence),
    )


def _finished(evidence: Evidence) -> bool:
    return any(not ended.status for ended in evidence.of(Ended)) and not evidence.of(Raised)


def _unless(explained: set[Raised], seen: object) -> object:
    return Gap("stopped", "", "skipped") if isinstance(seen, Raised) and seen in explained else seen


def _explains(scanned: Finding, raised: Raised) -> bool:
    """Say whether an exception is the removed name that the scan found, which may be lines below in one statement."""
    place = raised.stack[-1] if raised.stack else None
    if (
        scanned.severity != "error"
        or place is None
        or (place.path, place.cell) != (scanned.location.path, scanned.location.cell)
    ):
        return False
    word = str(scanned.facts.get("name", "")).rpartition(".")[2].rstrip("=")
    return place.line == scanned.location.line or (bool(word) and word in raised.message)


def _ran(evidence: Evidence, place: Location) -> bool | None:
    """A removed name raises when it is reached, so in a run that came to its end untroubled it was not."""
    if any(arm.holds(place) for arm in evidence.of(NotTaken)):
        return False
    ended = evidence.of(Ended)
    troubled = evidence.of(Raised) or any(gap.fatal for gap in evidence.of(Gap))
    return False if ended and not ended[0].status and not troubled else None


def _distinct(findings: list[Finding]) -> tuple[Finding, ...]:
    """Keep the gravest finding of each code at each line, and sort them: errors first, then by place."""
    findings = sorted(findings, key=lambda each: (_ORDER.index(each.severity), not each.goes_wrong))
    kept: dict[object, Finding] = {}
    for finding in findings:
        kept.setdefault((finding.code, finding.location), finding)
    return tuple(
        sorted(
            kept.values(),
            key=lambda each: (
                _ORDER.index(each.severity),
                each.location.path,
                each.location.cell or 0,
                each.location.line,
            ),
        )
    )


def _steps(evidence: Evidence) -> Iterator[Step]:
    capacity = evidence.tpu.capacity_bytes
    for seen in evidence.observations:
        if isinstance(seen, Refused):
            yield Step(seen.step.name, seen.step.inputs, False, None, capacity)
        elif isinstance(seen, Lowered):
            yield _step(seen, evidence.answers[seen.number], capacity)


def _step(lowered: Lowered, answer: Answer, capacity: int) -> Step:
    size, estimate = answer.memory_bytes, answer.estimate
    step = Step(lowered.step.name, lowered.step.inputs, answer.passed, size, capacity)
    if estimate is None:
        exact = (size, size) if size is not None and answer.outcome == "compiled" else None
        is_planned = answer.outcome == "planned"
        return replace(step, estimated=is_planned, temporary_bytes=answer.temporary_bytes, memory_range_bytes=exact)
    return replace(
        step,
        estimated=True,
        temporary_bytes=answer.temporary_bytes,
        memory_range_bytes=estimate.range(capacity),
        memory_parts=memory.parts(lowered, estimate),
        largest_tensors=memory.largest(lowered, estimate),
    )


def _verdict(findings: Sequence[Finding], gaps: Sequence[Gap], steps: Sequence[Step]) -> tuple[Verdict, str | None]:
    if any(finding.severity == "error" for finding in findings):
        return "blocked", None
    if any(finding.severity == "warning" and finding.goes_wrong for finding in findings):
        return "suspect", None
    # Steps without an answer are mostly the result of another stop, such as the time limit, which says more.
    fatal = sorted((gap for gap in gaps if gap.fatal), key=lambda gap: gap.code == "compiler")
    if reason := next((gap.message for gap in fatal), None):
        return "inconclusive", reason
    if not any(step.compiled for step in steps):
        return "inconclusive", (
            "the program ended without sending a step to the TPU; "
            "check the file that starts the training, with its arguments after `--`"
        )
    return "ready", None


def _skipped(program: Program) -> Iterator[Unchecked]:
    for skipped in program.skipped:
        yield Unchecked(GapCode.SHELL, f"{skipped.location} was not run: {skipped.text.splitlines()[0][:120]}")


def _unchecked(gaps: Sequence[Gap]) -> Iterator[Unchecked]:
    """Yield the gaps, with those that merely repeat a planned cut counted rather than listed."""
    cuts = list(dict.fromkeys(gap.message for gap in gaps if gap.code == "cut"))
    for gap in gaps:
        if gap.code != GapCode.CUT and gap.message:
            yield Unchecked(GapCode(gap.code), gap.message, gap.fatal, gap.location)
    yield from (Unchecked(GapCode.CUT, message) for message in cuts[:_MOST_OF_A_KIND])
    if more := cuts[_MOST_OF_A_KIND:]:
        yield Unchecked(GapCode.CUT, f"and {counted(len(more), 'other cut')}")
