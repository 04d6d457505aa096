"""Cutting the program's loops short, but only those in which a step has run.

`instrument` rewrites every loop to go through the session's `Loops`, which it finds under the name `__tpuready__`.
"""

import itertools
import sys
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Sized
from dataclasses import dataclass
from typing import Any

from tpuready.records.gaps import GapCode
from tpuready.records.location import Location
from tpuready.rehearsal import budgets, tensors
from tpuready.rehearsal.budgets import Allowance
from tpuready.rehearsal.input_costs import InputCosts
from tpuready.rehearsal.sampling import BatchHistory
from tpuready.rehearsal.session import Part, Session
from tpuready.rehearsal.turns import MOST_TURNS, Turns, Uncut

_SHORT_LOOP = 10
_MOST_AHEAD_BYTES = 2**26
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

    def turns(self) -> Turns:
        """Begin a `while` loop."""
        return Turns(self, self._session)

    def each(self, items: Iterable[Any], leaves_early: bool) -> Iterator[Any]:
        """Return an iterator for a `for` loop; `leaves_early` says that the loop has a `break` or `return`."""
        iterator = iter(*(items,))  # raises here, in the program's own frame, for something that is not iterable
        if isinstance(items, _WRITTEN_OUT) and isinstance(items, Sized) and len(items) <= _SHORT_LOOP:
            return iterator  # models or settings that the program's text lists, each of which may differ
        return self._cut(items, iterator, leaves_early)

    def _cut(self, items: Iterable[Any], iterator: Iterator[Any], leaves_early: bool) -> Iterator[Any]:
        turns = self.turns()
        taken: dict[Meter, int] = {}
        try:
            for item in iterator:
                yield item
                if not turns.ran_step():
                    continue
                place = self._session.code.here()
                if next(tensors.arrays(item), None) is not None:
                    self.feeding = self._histories.setdefault(place, BatchHistory())
                    self.feeding.add(item)
                before, taken = taken, {meter: meter.taken for meter in self.meters}
                if not turns.enough:
                    continue
                room = max(0, _SHORT_LOOP - turns.number)
                ahead = _few_more(iterator, room)
                if len(ahead) <= room and tensors.bytes_of(ahead) <= _MOST_AHEAD_BYTES:
                    yield from ahead  # a short loop, as over folds or seeds, whose every result later code may need
                elif isinstance(items, range):
                    yield from self._numbers(items, turns, place, {} if leaves_early else before)
                elif leaves_early:
                    yield from self._rare(itertools.chain(ahead, iterator), turns, place)
                    # A test of the turn's number that has not changed yet may be the one that leaves the loop.
                    turns.tally.end(place, False, () if turns.forecast.has_open_tests else items)
                else:
                    rest = self._session.part(InputCosts).measured(iterator, place, turns.tally.stacks)
                    yield from self._unusual_and_last(itertools.chain(ahead, rest), turns, place)
                    turns.tally.end(place, not self._allowance(place).is_spent(), items)
                return
        finally:
            turns.close()

    def _numbers(self, numbers: range, turns: Turns, place: Location | None, before: dict[Meter, int]) -> Iterator[int]:
        """Yield the numbers at which a rare branch is first taken, and the last."""
        last = (numbers[-1] - numbers[0]) // numbers.step
        strides = {meter: meter.taken - earlier for meter, earlier in before.items() if meter.taken > earlier}
        while turns.number <= last:
            visit = turns.forecast.next_visit(end=last + 1)
            turn = last if visit is None else visit
            if turn > turns.number:
                self.say_cut(place)
            for meter, stride in strides.items():
                meter.taken += stride * (turn - turns.number)
                meter.on_projection(meter.taken + stride)
            turns.skip_to(turn)
            yield numbers[turn]
            turns.ran_step()

    def _rare(self, iterator: Iterator[Any], turns: Turns, place: Location | None) -> Iterator[Any]:
        """Yield only the items at which a rare branch is first taken. A loop that may leave early has no sure end."""
        self.say_cut(place)
        allowance, history = self._allowance(place), self._histories.get(place)
        visit = turns.forecast.next_visit()
        for turn, item in enumerate(self._paid(iterator, allowance) if visit is not None else (), turns.number):
            if turn == visit:
                turns.skip_to(turn)
                yield item
                turns.ran_step()
                visit = turns.forecast.next_visit()
            if visit is None or allowance.is_spent():
                break
        # The library's own loops have batches of one shape.
        if self.feeding is history and self._session.code.locate(sys._getframe(2)):
            message = f"the loop at {place} may leave early, so its last batch was not rehearsed"
            self._session.missed_last_batch(message, place)

    def _unusual_and_last(self, iterator: Iterator[Any], turns: Turns, place: Location | None) -> Iterator[Any]:
        """Yield the items of rare branches, the unusual batches and the last item, as far as the loop's budget goes."""
        history, is_first_entry = self._histories.get(place), place not in self._allowances
        allowance, visit = self._allowance(place), turns.forecast.next_visit()
        last, unusual, turn = _NOTHING, 0, turns.number
        for turn, item in enumerate(self._paid(iterator, allowance), turns.number):
            if last is not _NOTHING:
                self.say_cut(place)
            last = item
            is_unusual = bool(history and history.add(item)) and unusual < MOST_TURNS
            if is_unusual or turn == visit:
                unusual, last = unusual + is_unusual, _NOTHING
                turns.skip_to(turn)
                yield item
                turns.ran_step()
                visit = turns.forecast.next_visit() if turn == visit else visit
            elif allowance.is_spent():
                self.say_cut(place)
                skip = self.skip = Skip()
                last = next(iterator, last)
                self.skip = None
                if history and is_first_entry and not skip.granted:
                    message = f"the data of the loop at {place} did not end after {history.batches:,} batches"
                    self._session.missed_last_batch(message, place)
                break
        if last is not _NOTHING:
            turns.skip_to(turn)
            yield last

    def _allowance(self, place: Location | None) -> Allowance:
        budget = budgets.LOOP_BATCHES if place in self._histories else budgets.LOOP_ITEMS
        return self._allowances.setdefault(place, Allowance(self._session, budget, f"the loop at {place}"))

    def _paid(self, iterator: Iterator[Any], allowance: Allowance) -> Iterator[Any]:
        """Charge each item, and the time that it took to make, to an allowance."""
        clock = time.monotonic()
        for item in iterator:
            allowance.spend(tensors.bytes_of(item), time.monotonic() - clock)
            yield item
            clock = time.monotonic()


def _few_more(iterator: Iterator[Any], most: int) -> list[Any]:
    """Take items until the iterator ends, or there are more than `most`, or they are too large to hold."""
    items = []
    for item in iterator:
        items.append(item)
        if len(items) > most or tensors.bytes_of(items) > _MOST_AHEAD_BYTES:
            break
    return items
