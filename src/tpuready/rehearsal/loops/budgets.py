"""How much a rehearsal looks at. The limits are counts, so a busy machine gives the same report as a fast one."""

from dataclasses import dataclass

from tpuready.records.gaps import GapCode
from tpuready.records.observations import Gap
from tpuready.rehearsal.loops.branches import Branches
from tpuready.rehearsal.session import Session

_MIB = 2**20


@dataclass(frozen=True)
class Budget:
    """Some work ends after `items` items, or once their sizes add up to `size`."""

    items: int
    size: float
    seconds: float = 90
    """A backstop for very slow work. What was looked at then depends on the machine, so the check is inconclusive."""


KNOWN_DATA = Budget(items=500, size=64 * _MIB)
"""For a look at the values of batches whose number and last one are known without it."""
UNKNOWN_DATA = Budget(items=2000, size=1024 * _MIB)
"""For finding the last batch of data of unknown length."""
LOOP_BATCHES = Budget(items=2000, size=512 * _MIB)
"""For skipping to the last batch of a loop, over all the times that the loop is entered."""
LOOP_ITEMS = Budget(items=200_000, size=512 * _MIB)
"""The same, where the loop's items are not arrays."""
GRAPH_LOOP = Budget(items=500, size=256 * _MIB)
"""For the turns of a loop inside a `tf.function`, which cannot skip any."""

WORK = 80_000
"""For the turns of one loop, over all its entries, and for the real runs of one step."""
BYTES_OF_WORK = 4096
FLOPS_OF_WORK = 100_000
RARE_BRANCHES = 8
"""So many times the work is allowed while some branch has been taken seldom or never."""
SECOND_REHEARSAL = 40


class WorkBudget:
    """What has been spent of `WORK`."""

    def __init__(self, session: Session, for_rare_branches: int = RARE_BRANCHES) -> None:
        self._branches = session.part(Branches)
        self._runs_longer, self._for_rare_branches = session.job.runs_longer, for_rare_branches
        self._since = self._branches.watch_again()
        self.spent = 0.0
        self._limit = 0.0
        self._is_over = False

    @property
    def factor(self) -> int:
        """How many times `WORK` may be spent, as things stand."""
        if self._runs_longer:
            return SECOND_REHEARSAL
        return self._for_rare_branches if self._branches.has_rare_arm(self._since) else 1

    def is_spent(self) -> bool:
        if self.spent >= self._limit and not self._is_over:
            self._limit = min(self.spent + WORK / 8, WORK * self.factor)
            self._is_over = self.spent >= self._limit
        return self._is_over


class Allowance:
    """What is left of a budget for one piece of work, which is named as in "reading the data at train.py:12"."""

    def __init__(self, session: Session, budget: Budget, work: str) -> None:
        self._session = session
        self._budget = budget
        self._work = work
        self.items = 0
        self._size = 0.0
        self._seconds = 0.0

    def spend(self, size: float, seconds: float) -> None:
        """Count one item."""
        self.items += 1
        self._size += size
        self._seconds += seconds

    def is_spent(self) -> bool:
        """Say whether the work must end here."""
        budget = self._budget
        if self.items >= budget.items or self._size >= budget.size:
            return True
        if self._seconds <= budget.seconds:
            return False
        message = f"{self._work} was given up after {budget.seconds:g} s; check with less data, or on an idle machine"
        self._session.emit_once(Gap(GapCode.TOO_SLOW, message, "cut", fatal=True))
        return True
