"""Cutting the program's loops short, but only those in which a step has run.

`instrument` rewrites every loop to go through the session's `Loops`, which it finds under the name `__tpuready__`.
"""

import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Sized
from dataclasses import dataclass
from typing import Any

from tpuready.records.findings import Location
from tpuready.records.gaps import GapCode
from tpuready.rehearsal import budgets, tensors
from tpuready.rehearsal.budgets import Allowance
from tpuready.rehearsal.sampling import FIRST_BATCHES, BatchHistory
from tpuready.rehearsal.session import Part, Session

_MOST_TURNS = 8
_MOST_SETTINGS = 10
_NOTHING = object()
_WRITTEN_OUT: tuple[type, ...] = (list, tuple, dict, type({}.items()), type({}.values()))


@dataclass(eq=False)
class Meter:
    """Counts the batches taken from an iterator, with those that skipped turns would have taken."""

    on_projection: Callable[[int], None]
    taken: int = 0


@dataclass
class Skip:
    """A loop's request for the last batch, to whichever iterator lies under its `enumerate`, `zip` or progress bar."""

    granted: bool = False
    """An iterator gave its last batch, or knows that it has none."""


class Loops(Part):
    """The count of steps, by which a loop knows that it trains, and what each loop has seen."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.steps = 0
        """How many steps have run, on the stand-in TPU or off it."""
        self.new_steps = 0
        """How many of them were new to the compiler."""
        self.fed_bytes = 0
        self.feeding: BatchHistory | None = None
        """What is known of the batches that steps are being fed."""
        self.skip: Skip | None = None
        self.meters: weakref.WeakSet[Meter] = weakref.WeakSet()
        self._histories: dict[Location | None, BatchHistory] = {}
        self._allowances: dict[Location | None, Allowance] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Uncut, ()

    def stepped(self, is_new: bool = False, fed_bytes: int = 0) -> None:
        """Count a step."""
        self.steps += 1
        self.new_steps += is_new
        self.fed_bytes += fed_bytes

    def say_cut(self, place: Location | None) -> None:
        """List a loop as cut."""
        loop = f"the loop at {place}" if place else "the training loop"
        self._session.gap(GapCode.CUT, f"{loop} was cut short", "cut")

    def turns(self) -> "Turns":
        """Begin a `while` loop."""
        return Turns(self, self._session)

    def each(self, items: Iterable[Any], leaves_early: bool) -> Iterator[Any]:
        """Return an iterator for a `for` loop; `leaves_early` says that the loop has a `break` or `return`."""
        iterator = iter(items)  # raises here, in the program's own frame, for something that is not iterable
        if isinstance(items, _WRITTEN_OUT) and isinstance(items, Sized) and len(items) <= _MOST_SETTINGS:
            return iterator  # models or settings that the program's text lists, each of which may differ
        return self._cut(items, iterator, leaves_early)

    def _cut(self, items: Iterable[Any], iterator: Iterator[Any], leaves_early: bool) -> Iterator[Any]:
        turns, code = self.turns(), self._session.code
        taken: dict[Meter, int] = {}
        for index, item in enumerate(iterator):
            yield item
            if not turns.ran_step():
                continue
            place = code.here()
            if next(tensors.arrays(item), None) is not None:
                self.feeding = self._histories.setdefault(place, BatchHistory())
                self.feeding.add(item)
            before, taken = taken, {meter: meter.taken for meter in self.meters}
            if not turns.enough:
                continue
            if isinstance(items, range):
                yield from self._last_number(items[index + 1 :], place, {} if leaves_early else before)
            elif not leaves_early:
                yield from self._unusual_and_last(iterator, place)
            elif next(iterator, _NOTHING) is not _NOTHING:
                self.say_cut(place)
                # The library's own loops have batches of one shape.
                if self.feeding is self._histories.get(place) and code.locate(sys._getframe(1)):
                    message = f"the loop at {place} may leave early, so its last batch was not rehearsed"
                    self._session.missed_last_batch(message, place)
            return

    def _last_number(self, rest: range, place: Location | None, taken_before: dict[Meter, int]) -> range:
        """Return the end of a range, and tell each iterator how many batches the skipped turns would have taken."""
        if rest[1:]:
            self.say_cut(place)
            skipped = (rest[-1] - rest[0]) // rest.step
            for meter, earlier in taken_before.items():
                if (per_turn := meter.taken - earlier) > 0:
                    meter.taken += per_turn * skipped
                    meter.on_projection(meter.taken + per_turn)
        return rest[-1:]

    def _unusual_and_last(self, iterator: Iterator[Any], place: Location | None) -> Iterator[Any]:
        """Yield the batches that are unlike the earlier ones, and the last item, as far as the loop's budget goes."""
        history, is_first_entry = self._histories.get(place), place not in self._allowances
        budget = budgets.LOOP_BATCHES if history else budgets.LOOP_ITEMS
        allowance = self._allowances.setdefault(place, Allowance(self._session, budget, f"the loop at {place}"))
        last, unusual, clock = _NOTHING, 0, time.monotonic()
        for item in iterator:
            allowance.spend(tensors.bytes_of(item) if history else 0, time.monotonic() - clock)
            if last is not _NOTHING:
                self.say_cut(place)
            last = item
            if history and history.add(item) and unusual < _MOST_TURNS:
                unusual, last = unusual + 1, _NOTHING
                yield item
            elif allowance.is_spent():
                self.say_cut(place)
                skip = self.skip = Skip()
                last = next(iterator, last)
                self.skip = None
                if history and is_first_entry and not skip.granted:
                    message = f"the data of the loop at {place} did not end after {history.batches:,} batches"
                    self._session.missed_last_batch(message, place)
                break
            clock = time.monotonic()
        if last is not _NOTHING:
            yield last


class Turns:
    """Decides when one entry into a loop has run enough."""

    def __init__(self, loops: Loops, session: Session) -> None:
        self._loops = loops
        self._session = session
        self._count = 0
        self._steps, self._new_steps = loops.steps, loops.new_steps
        self._latest_was_new = False
        # Steps of the main thread must not cut the loops of a thread that loads data meanwhile.
        self._may_cut = threading.current_thread() is threading.main_thread()

    def __reduce__(self) -> tuple[Any, ...]:
        return Uncut, ()

    def ran_step(self) -> bool:
        """Say whether a step has run since this was last asked."""
        loops = self._loops
        if loops.steps == self._steps or not self._may_cut:
            return False
        self._count += 1
        self._latest_was_new = loops.new_steps != self._new_steps
        self._steps, self._new_steps = loops.steps, loops.new_steps
        return True

    @property
    def enough(self) -> bool:
        return self._count >= (_MOST_TURNS if self._latest_was_new else FIRST_BATCHES)

    def again(self) -> bool:
        """Say whether a `while` loop whose condition holds may take another turn."""
        if self.ran_step() and self.enough:
            self._loops.say_cut(self._session.code.here())
            return False
        return True


class Uncut:
    """What a function finds in place of `Loops` when it is sent to a worker process, where no step is watched."""

    def each(self, items: Iterable[Any], leaves_early: bool) -> Iterable[Any]:
        return items

    def turns(self) -> "Uncut":
        return self

    def again(self) -> bool:
        return True
