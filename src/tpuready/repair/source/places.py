"""The user's lines that a finding speaks of."""

from tpuready.records.findings import Finding
from tpuready.records.location import Location


def frames(finding: Finding) -> list[Location]:
    """Return the user's lines that were running when the trouble was seen, innermost first."""
    facts = finding.facts
    raised_in = facts.raised.stack if facts.raised else ()
    step_in = facts.step.stack if facts.step else ()
    return list(reversed(raised_in or facts.stack or step_in))


def places(finding: Finding) -> list[Location]:
    """Return every line that a finding speaks of."""
    return list(dict.fromkeys([finding.location, *frames(finding), *(each.location for each in finding.related)]))
