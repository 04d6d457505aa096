"""What a rewrite offers for a finding."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tpuready.records.findings import Finding, Location
from tpuready.repair.source.code import Code


@dataclass(frozen=True)
class Patch:
    """A program with one repair in it, not yet checked."""

    code: Code
    summary: str
    changes: str = ""
    """How the repair changes what is learned. If it does, it needs `--unsafe`."""
    risks: tuple[str, ...] = ()
    """The codes of warnings that would be this repair's doing, should they follow it."""
    rewrite: str = ""
    """The name of the rewrite that offers it, as in `table.REWRITES`."""


Patches = Iterator[Patch]


def fact(finding: Finding, *path: str) -> Any:
    """Return a fact or a field below it, such as `("step", "feed", "batch_site")`, or None if there is none."""
    value = finding.facts.get(path[0])
    for name in path[1:]:
        value = getattr(value, name, None)
    return value


def frames(finding: Finding) -> list[Location]:
    """Return the user's lines that were running when the trouble was seen, innermost first."""
    stacks = (fact(finding, name, "stack") for name in ("raised", "seen", "step"))
    return list(reversed(next(filter(None, stacks), None) or fact(finding, "used") or ()))


def places(finding: Finding) -> list[Location]:
    """Return every line that a finding speaks of."""
    return list(dict.fromkeys([finding.location, *frames(finding), *(each.location for each in finding.related)]))
