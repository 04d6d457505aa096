"""What a rewrite is: a function that offers patches for the findings of some codes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from tpuready.program import Program
from tpuready.records.codes import Code, Facts
from tpuready.records.findings import Finding
from tpuready.records.location import Location
from tpuready.records.trials import AsOriginal, PythonValue
from tpuready.repair.comparison import Claim, Comparison, Run
from tpuready.repair.source.code import SourceCode


class Measured(NamedTuple):
    """The original's run and, once a form of the repair has been tried, that one's."""

    original: Run
    repaired: Run | None = None
    comparison: Comparison | None = None


@dataclass(frozen=True)
class Proof:
    """What must be measured before a repair that touches what is computed counts as safe."""

    original: Program
    role: AsOriginal
    lines: tuple[Location, ...]
    """The lines that run the step in the repaired text."""
    claim: Claim
    revise: Callable[[Measured], "Patch"] | None = None
    """Returns the form of the repair that some measurements call for."""
    frozen: tuple[PythonValue, ...] = ()
    """What the text shows to change, in turns that a rehearsal may not run."""


@dataclass(frozen=True)
class Patch:
    """A program with one repair in it, not yet checked."""

    code: SourceCode
    summary: str
    changes: str = ""
    """How the repair changes what is learned. If it does, it needs `--unsafe`."""
    risks: tuple[Code, ...] = ()
    """The codes of warnings that would be this repair's doing, should they follow it."""
    proof: Proof | None = None
    rewrite: str = ""
    """The name of the rewrite that offers it."""


Patches = Iterator[Patch]
SomeFacts = TypeVar("SomeFacts", bound=Facts)


@dataclass(frozen=True)
class Rewrite:
    """A function that yields its patches, best first, or raises `Unfit`."""

    patches: Callable[[SourceCode, Finding, Any], Patches]
    facts: type[Facts]
    codes: tuple[Code, ...]
    rank: int

    @property
    def name(self) -> str:
        return self.patches.__module__.rpartition(".")[2]

    def answers(self, finding: Finding) -> bool:
        return finding.code in self.codes and isinstance(finding.facts, self.facts)


def rewrite(
    facts: type[SomeFacts], *codes: Code, rank: int = 0
) -> Callable[[Callable[[SourceCode, Finding, SomeFacts], Patches]], Rewrite]:
    """Mark a function as the rewrite for findings with these facts and codes. A lower rank is tried first."""
    return lambda patches: Rewrite(patches, facts, codes, rank)
