"""What `fix` did, in words."""

from collections.abc import Iterator

from tpuready.masking import masked
from tpuready.repair.loop import Outcome, Repair
from tpuready.report.layout import Line, paint, paragraph


def repairs(outcome: Outcome, colour: bool = False, done: bool = True) -> str:
    """List the repairs that were made, those that wait for `--unsafe`, and those that did not hold."""
    groups = (
        ("repaired" if done else "would repair", "good", outcome.made),
        ("needs --unsafe", "warning", outcome.withheld),
        ("not kept", "warning", outcome.refused),
    )
    return paint(
        [line for title, style, group in groups for each in group for line in _lines(title, style, each)], colour
    )


def _lines(title: str, style: str, repair: Repair) -> Iterator[Line]:
    yield from paragraph(
        (f"{title} [{repair.finding.code}]: ", style), masked(f"{repair.finding.location}: {repair.summary}"), indent=2
    )
    if repair.refusal:
        yield from paragraph(("  because: ", "note"), masked(repair.refusal))
    elif repair.changes:
        yield from paragraph(("  changes: ", "note"), masked(repair.changes))
