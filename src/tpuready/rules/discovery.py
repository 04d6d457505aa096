"""Finding the rules: every function in this package that is marked with `@rule`."""

import functools
import importlib
import pkgutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from tpuready.records.evidence import Evidence
from tpuready.records.findings import Finding
from tpuready.records.observations import Gap

Judge = Callable[[Evidence], Iterable[Finding | Gap]]
_LAST = 100


@dataclass(frozen=True)
class Rule:
    """A function from a rehearsal's evidence to findings and gaps."""

    judge: Judge
    rank: int


def rule(rank: int = _LAST) -> Callable[[Judge], Rule]:
    """Mark a function as a rule. Where two rules give one code at one line, the lower rank is the one reported."""
    return lambda judge: Rule(judge, rank)


@functools.cache
def all_rules() -> tuple[Rule, ...]:
    """Return the rules by rank, then by file, then in the order of their file."""
    package = importlib.import_module("tpuready.rules")
    found = (module.name for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."))
    names = sorted(found, key=lambda name: name.rpartition(".")[2])
    members = (member for name in names for member in vars(importlib.import_module(name)).values())
    return tuple(sorted((member for member in members if isinstance(member, Rule)), key=lambda each: each.rank))
