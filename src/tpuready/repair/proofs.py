"""The proof for an edit to a step that its author wrote for several cores."""

from collections.abc import Sequence

import libcst as cst

from tpuready.records.codes import GlobalBatch
from tpuready.records.findings import Finding
from tpuready.records.location import Location
from tpuready.records.trials import AsOriginal
from tpuready.repair.comparison import Claim
from tpuready.repair.rewrite import Proof
from tpuready.repair.source import flow, reductions, strategy
from tpuready.repair.source.code import SourceCode, last_name
from tpuready.repair.source.moves import Moves
from tpuready.repair.source.places import frames


def step_lines(code: SourceCode, finding: Finding) -> tuple[Location, ...]:
    """Return the lines of the `strategy.run`, or of Keras's loop, under which a finding arose."""
    return tuple(line for call in _step_calls(code, finding) for line in code.lines_of(call))


def as_on_one_core(code: SourceCode, edited: SourceCode, finding: Finding) -> Proof:
    """The original does not run on a TPU, so the edited step must do what it does without one."""
    lines = step_lines(code, finding)
    claim = Claim(authors_reductions=reductions.of_the_author(code, _step_calls(code, finding)))
    return Proof(code.program, AsOriginal(lines, on_one_core=True), moved(code, edited, lines), claim)


def moved(code: SourceCode, edited: SourceCode, lines: Sequence[Location]) -> tuple[Location, ...]:
    return Moves(code, edited).record(tuple(lines))


def _step_calls(code: SourceCode, finding: Finding) -> list[cst.Call]:
    runs = strategy.runs(code)
    stack = finding.facts.step_stack[::-1] if isinstance(finding.facts, GlobalBatch) else frames(finding)
    return [call for call in code.calls_at(stack) if call in runs or last_name(call) in flow.LOOPS][:1]
