"""What a rewrite is: a function that offers patches for the findings of some codes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from tpuready.records.codes import Code, Facts
from tpuready.records.findings import Finding
from tpuready.repair.source.code import SourceCode


@dataclass(frozen=True)
class Patch:
    """A program with one repair in it, not yet checked."""

    code: SourceCode
    summary: str
    changes: str = ""
    """How the repair changes what is learned. If it does, it needs `--unsafe`."""
    risks: tuple[Code, ...] = ()
    """The codes of warnings that would be this repair's doing, should they follow it."""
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
