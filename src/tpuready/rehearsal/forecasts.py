"""Telling at which turn of a long loop a rare branch is first taken, as with `if step % 1000 == 0`.

The whole numbers that a test compares are read in a loop's first turns. If they move by the same amount in every turn,
the turn at which the test changes can be computed. The loop then goes on at that turn. No branch is forced: it is taken
only if the program's own test holds there.
"""

import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "Eq": operator.eq,
    "NotEq": operator.ne,
    "Lt": operator.lt,
    "LtE": operator.le,
    "Gt": operator.gt,
    "GtE": operator.ge,
    "In": lambda value, members: value in members,
    "NotIn": lambda value, members: value not in members,
}
_MOST_VISITS = 24


@dataclass(eq=False)
class Test:
    """A comparison in the program's text: `value OP limit`, or `value % modulus OP limit`."""

    comparison: str
    is_open: Callable[[], bool] | None = None
    """Says whether its `if` still has an arm that never ran. A test outside any `if` has none."""
    ends_loop: bool = False
    """It is the condition of a `while` loop."""
    group: object = None
    """The same for the tests of one statement."""
    reads_clock: bool = False
    """It compares seconds on the clock, and its `if` does not end the loop."""
    outcomes: set[bool] = field(default_factory=set)

    @property
    def is_wanted(self) -> bool:
        return self.is_open() if self.is_open else len(self.outcomes) < 2


@dataclass(frozen=True)
class Reading:
    """What a test compared in one turn. `limit` is a number, or a tuple of them for `in`."""

    turn: int
    value: int
    modulus: int | None
    limit: Any

    def holds(self, test: Test, value: int) -> bool:
        return COMPARISONS[test.comparison](value % self.modulus if self.modulus else value, self.limit)


@dataclass
class _Count:
    """What one `+=` did in one turn."""

    first: int
    added: int = 0


class Forecast:
    """What one entry into a loop has seen of the tests and counters that its turns reach."""

    def __init__(self) -> None:
        self.turn = 0
        self.waits: dict[Test, float] = {}
        """How many seconds must still pass before each test of the clock changes."""
        self._readings: dict[Test, list[Reading]] = {}
        """The first reading of each turn, for the latest two turns that had one."""
        self._repeated: set[Test] = set()
        """The tests of inner loops, which are read several times in a turn."""
        self._counts: dict[int, _Count] = {}
        self._earlier_counts: dict[int, _Count] = {}
        self._strides: dict[int, int] = {}
        self._of_iterator: set[int] = set()
        self._visited: set[Test] = set()
        self._visits = 0
        self._is_catching_up = False

    @property
    def has_counters(self) -> bool:
        return bool(self._strides)

    @property
    def has_open_tests(self) -> bool:
        return any(test.is_wanted for test in self._readings)

    def read(self, test: Test, value: int, modulus: int | None, limit: Any) -> None:
        """Note a comparison."""
        readings = self._readings.setdefault(test, [])
        if readings and readings[-1].turn == self.turn:
            self._repeated.add(test)
        elif not self._is_catching_up:
            readings[:] = [*readings[-1:], Reading(self.turn, value, modulus, limit)]

    def count(self, counter: int, old: int, added: int) -> None:
        """Note a `+=`."""
        self._counts.setdefault(counter, _Count(old)).added += added

    def end_turn(self) -> None:
        """Go on to the next turn, and learn which counters a test depends on."""
        compared = {each[-1].value for each in self._readings.values() if each and each[-1].turn == self.turn}
        for counter, now in self._counts.items():
            before = self._earlier_counts.get(counter)
            is_steady = before is not None and before.added == now.added == now.first - before.first
            if is_steady and now.added and any(_is_near(value, now) for value in compared):
                self._strides[counter] = now.added
        self._earlier_counts, self._counts = self._counts, {}
        self.turn += 1
        self._is_catching_up = False

    def skip_to(self, turn: int) -> dict[int, int]:
        """Leave turns out, and return what each counter has missed. It adds that the next time that it counts."""
        # A counter that has moved since the last turn belongs to the loop's iterator, which leaves nothing out.
        self._of_iterator.update(self._counts)
        self._strides = {each: stride for each, stride in self._strides.items() if each not in self._of_iterator}
        missed = {counter: stride * (turn - self.turn) for counter, stride in self._strides.items()}
        self._is_catching_up = turn > self.turn and self.has_counters
        self.turn = turn
        return missed

    def next_visit(self, end: float = math.inf) -> int | None:
        """Return the next turn before `end` that must run for a rare branch, if there is one."""
        changes = [(turn, test) for test in self._readings if (turn := self._next_change(test)) is not None]
        if (last := self.last_turn()) is not None:
            end = min(end, last + 1)
        wanted = [
            (turn, test)
            for turn, test in changes
            if turn < end and not test.ends_loop and test.is_wanted and test not in self._visited
        ]
        if not wanted or self._visits >= _MOST_VISITS:
            return None
        turn, test = min(wanted, key=lambda change: change[0])
        self._visits += 1
        if self.has_counters and turn > self.turn:
            return turn - 1  # a counter catches up during a turn, so it is right only in the one after
        if self._readings[test][-1].modulus is None:
            # In `step % 100 == 0 and step > 5000`, the first test is worth another visit once the second holds.
            self._visited -= {other for other in self._visited if other.group is test.group}
        self._visited.add(test)
        return turn

    def last_turn(self) -> int | None:
        """Return the last turn of a `while` loop that compares a counter. Its test is read as a turn's last act."""
        ends = (self._next_change(test) for test in self._readings if test.ends_loop and test not in self._repeated)
        return min((turn for turn in ends if turn is not None), default=None)

    def _next_change(self, test: Test) -> int | None:
        """Return the first turn from this one on in which a test comes out otherwise than it usually does."""
        if not self._readings[test] or not (stride := self._stride(test)):
            return None
        latest = self._readings[test][-1]
        now = latest.value + stride * (self.turn - latest.turn)
        usual = _usual_outcome(test, latest)
        for target in sorted(_targets(latest, now, stride), key=lambda value: abs(value - now)):
            turns, rest = divmod(target - now, stride)
            if test in self._repeated and turns >= 0:  # an inner loop passes the target during that turn
                return self.turn + turns
            for candidate in (turns + bool(rest), turns + 1):
                if candidate >= 0 and latest.holds(test, now + candidate * stride) != usual:
                    return self.turn + candidate
        return None

    def _stride(self, test: Test) -> int | None:
        *earlier, latest = self._readings[test]
        if earlier:
            stride, rest = divmod(latest.value - earlier[0].value, latest.turn - earlier[0].turn)
            is_steady = not rest and (latest.modulus, latest.limit) == (earlier[0].modulus, earlier[0].limit)
            return stride if is_steady else None
        # A test inside a rare branch has been read only once, but mostly compares the same number as the branch's own.
        for other, readings in self._readings.items():
            if len(readings) == 2 and (readings[-1].turn, readings[-1].value) == (latest.turn, latest.value):
                return self._stride(other)
        return None


def _is_near(value: int, count: _Count) -> bool:
    """Say whether a test has compared a counter, perhaps as `counter + 1`."""
    low, high = sorted((count.first, count.first + count.added))
    return low - 1 <= value <= high + 1


def _usual_outcome(test: Test, latest: Reading) -> bool:
    if test.comparison in ("Eq", "In", "NotEq", "NotIn"):
        return test.comparison.startswith("Not")
    return latest.holds(test, latest.value)


def _targets(reading: Reading, now: int, stride: int) -> Iterator[int]:
    """Yield the values at or around which a test may change."""
    for limit in reading.limit if isinstance(reading.limit, tuple) else (reading.limit,):
        if not reading.modulus:
            yield limit
            continue
        direction = 1 if stride > 0 else -1
        first = now + direction * (direction * (limit - now) % reading.modulus)
        # With a stride, not every value with the right remainder is reached.
        yield from (first + direction * reading.modulus * count for count in range(min(abs(stride), 4096)))
