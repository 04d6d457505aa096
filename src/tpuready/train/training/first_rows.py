"""Recognising a stream by its first rows, also if it shuffles or augments them anew at every start.

Rows are compared by their checksums, first in order and then as a set. If some are still missing, the stream is read
once more: it is other data only if it differs from the stored rows by more than it differs from itself.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from tpuready.train.training.checksums import row_checksums
from tpuready.train.training.rows import Rows, arrays_in

_MOST_ROWS = 4096
_MOST_BYTES = 2**26
_SEARCHED = 16
"""How many times as many rows are searched for the stored ones, which a shuffle may have put further back."""
_DEVIATIONS = 3.5


@dataclass
class FirstRows:
    """The checksums of a stream's first rows, and of their targets alone."""

    rows: list[int] = field(default_factory=list)
    targets: list[int] = field(default_factory=list)
    whole: bool = False
    """They are all the rows of a pass."""

    def noted(self, batches: Iterator[Rows]) -> Iterator[Rows]:
        """Pass batches on, and note the first."""
        size = 0
        for batch in batches:
            if len(self.rows) >= _MOST_ROWS or size >= _MOST_BYTES:
                yield batch
                yield from batches
                return
            self._note(batch)
            size += sum(array.nbytes for array in arrays_in(batch))
            yield batch
        self.whole = True

    def read(self, batches: Iterator[Rows], count: float) -> "FirstRows":
        """Note batches until there are `count` rows, or no more."""
        while len(self.rows) < count and not self.whole:
            if (batch := next(batches, None)) is None:
                self.whole = True
            else:
                self._note(batch)
        return self

    def _note(self, batch: Rows) -> None:
        self.rows += row_checksums(batch, batch[:3])
        self.targets += row_checksums(batch, batch.y)


class Likeness(Enum):
    """How a stream compares with stored rows."""

    IDENTICAL = auto()
    REORDERED = auto()
    RANDOM = auto()
    """It differs, but by no more than from itself, and most rows are found."""
    UNRECOGNISABLE = auto()
    """It hardly ever repeats a row."""
    OTHER = auto()


def likeness(saved: FirstRows, batches: Iterator[Rows], again: Callable[[], Iterator[Rows]]) -> Likeness:
    """Compare a pass over a stream with stored rows; `again` gives more of the stream, from another pass if it can."""
    count = len(saved.rows) + saved.whole
    first = FirstRows().read(batches, count)
    if first.rows == saved.rows and first.whole >= saved.whole:
        return Likeness.IDENTICAL
    first.read(batches, count * _SEARCHED)
    if saved.whole and not first.whole:
        return Likeness.OTHER
    if not _unmatched(saved.rows, first.rows, saved.whole):
        return Likeness.REORDERED
    second = FirstRows().read(again(), math.inf if saved.whole else count)
    is_repeated = second.rows == first.rows[: len(second.rows)]
    if is_repeated or (saved.whole and not _unmatched(second.rows, first.rows, whole=True)):
        return Likeness.OTHER
    # Further passes bring the rows that one dropped or augmented in another way. The first may share a seed with the
    # stored one, and so would favour it.
    seen: list[int] = []
    while len(seen) < count * _SEARCHED and (more := FirstRows().read(again(), count * _SEARCHED - len(seen)).rows):
        seen += more
    rows, targets = (saved.rows, seen, second.rows), (saved.targets, first.targets, second.targets)
    if _beyond_chance(*rows, whole=False) or _beyond_chance(*targets, saved.whole):
        return Likeness.OTHER
    return Likeness.RANDOM if _unmatched(saved.rows, seen, whole=False) < count / 2 else Likeness.UNRECOGNISABLE


def _unmatched(wanted: Sequence[int], found: Sequence[int], whole: bool) -> int:
    """Count what `found` lacks. Two `whole` passes must also have each thing equally often."""
    if whole:
        return max((Counter(wanted) - Counter(found)).total(), (Counter(found) - Counter(wanted)).total())
    present = set(found)
    return sum(checksum not in present for checksum in wanted)


def _beyond_chance(saved: Sequence[int], seen: Sequence[int], second: Sequence[int], whole: bool) -> bool:
    """Say whether `seen` lacks far more of `saved` than of `second`, which came from the same stream as it did."""
    missing = _unmatched(saved, seen, whole)
    if second == seen[: len(second)]:
        return missing > 0
    usual = _unmatched(second, seen, whole) * len(saved) / len(second)
    share = min(1.0, (missing + usual) / (2 * len(saved)))
    return missing > usual + _DEVIATIONS * math.sqrt((missing + usual) * (1 - share))
