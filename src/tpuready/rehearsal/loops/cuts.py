"""What outlasts one entry into a loop: its cost so far, and what the loops share with the sources of their data."""

import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from tpuready.rehearsal.loops import budgets
from tpuready.rehearsal.loops.budgets import Allowance, WorkBudget
from tpuready.rehearsal.loops.sampling import BatchHistory
from tpuready.rehearsal.session import Part, Session

_SECONDS = {1: 10, budgets.RARE_BRANCHES: 40, budgets.SECOND_REHEARSAL: 150}
"""A backstop, for turns whose own Python is so slow that the counts would allow minutes. By the budget's factor."""


@dataclass(eq=False)
class Meter:
    """Counts the batches taken from an iterator, with those that turns which were left out would have taken."""

    on_projection: Callable[[int], None]
    taken: int = 0


@dataclass
class Skip:
    """A loop's request for the last batch, to whichever iterator lies under its `enumerate`, `zip` or progress bar."""

    granted: bool = False
    """An iterator gave its last batch, or knows that it has none."""


class Cuts(Part):
    """What the loops share."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.loops: dict[Hashable, LoopCost] = {}
        self.has_cut = False
        self.feeding: BatchHistory | None = None
        """What is known of the batches that were read and got no step."""
        self.skip: Skip | None = None
        self.meters: weakref.WeakSet[Meter] = weakref.WeakSet()


class LoopCost:
    """What one loop of the program has cost, over all its entries."""

    def __init__(self, session: Session) -> None:
        self.work = WorkBudget(session)
        self.seconds = 0.0
        self.length: int | None = None
        """The turns of an entry that was followed to its end."""
        self.reading: Allowance | None = None
        self.history = BatchHistory()
        self.was_cut = False

    def is_spent(self) -> bool:
        return self.work.is_spent() or (self.seconds > _SECONDS[1] and self.seconds > _SECONDS[self.work.factor])
