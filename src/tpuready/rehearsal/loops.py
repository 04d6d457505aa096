"""Cutting the program's loops short, but only those in which a step has run.

`instrument` rewrites every loop to go through this module, which it finds under the name `__tpuready__`.
"""

import collections
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from tpuready.records.findings import Location
from tpuready.rehearsal import channel, frames, sampling
from tpuready.rehearsal.sampling import HEAD, Picker

_MOST_TURNS = 8
_MOST_SETTINGS = 10
_MOST_PLAIN_ITEMS = 20_000
_SKIPPING_SECONDS = 3.0
_NOTHING = object()

steps = 0
"""How many steps have run, on the stand-in TPU or off it."""
novelties = 0
"""How many of them were new to the compiler."""
picker: Picker | None = None
"""What is known of the batches that steps are being fed."""
hurried: bool | None = None
"""False while a loop that is out of time asks for the last batch; an iterator that can give it sets True."""
_pickers: dict[Location | None, Picker] = collections.defaultdict(Picker)
_spent: dict[Location | None, float] = collections.defaultdict(float)


@dataclass(eq=False)
class Meter:
    """Counts the batches taken from an iterator, with those that skipped turns would have taken."""

    on_projection: Callable[[int], None]
    taken: int = 0


meters: weakref.WeakSet[Meter] = weakref.WeakSet()


def stepped(novel: bool = False) -> None:
    """Count a step."""
    global steps, novelties
    steps += 1
    novelties += novel


def say_cut(place: Location | None) -> None:
    """List a loop as cut."""
    channel.gap("cut", f"the loop at {place} was cut short" if place else "the training loop was cut short", "cut")


class Turns:
    """Decides when one entry into a loop has run enough."""

    def __init__(self) -> None:
        self.count = 0
        self._seen = (steps, novelties)
        self._novel = False
        # Steps of the main thread must not cut the loops of a thread that loads data meanwhile.
        self._may_cut = threading.current_thread() is threading.main_thread()

    def ran_step(self) -> bool:
        """Say whether a step has run since this was last asked."""
        if steps == self._seen[0] or not self._may_cut:
            return False
        self.count += 1
        self._novel = novelties != self._seen[1]
        self._seen = (steps, novelties)
        return True

    @property
    def enough(self) -> bool:
        return self.count >= (_MOST_TURNS if self._novel else HEAD)

    def again(self) -> bool:
        """Say whether a `while` loop whose condition holds may take another turn."""
        if self.ran_step() and self.enough:
            say_cut(frames.here())
            return False
        return True


def each(items: Iterable[Any], leaves_early: bool) -> Iterator[Any]:
    """Return an iterator for a `for` loop; `leaves_early` says that the loop has a `break` or `return`."""
    iterator = iter(items)  # raises here, in the program's own frame, for something that is not iterable
    if isinstance(items, list | tuple | dict | type({}.items()) | type({}.values())) and len(items) <= _MOST_SETTINGS:
        return iterator  # models or settings that the program's text lists, each of which may differ
    return _turns(items, iterator, leaves_early)


def _turns(items: Iterable[Any], iterator: Iterator[Any], leaves_early: bool) -> Iterator[Any]:
    global picker
    turns = Turns()
    taken: dict[Meter, int] = {}
    for index, item in enumerate(iterator):
        yield item
        if not turns.ran_step():
            continue
        place = frames.here()
        if next(sampling.arrays(item), None) is not None:
            picker = _pickers[place]
            picker.inspect(item)
        before, taken = taken, {meter: meter.taken for meter in meters}
        if not turns.enough:
            continue
        if isinstance(items, range):
            rest = items[index + 1 :]
            if rest[1:]:
                say_cut(place)
                if not leaves_early:
                    _project(before, (rest[-1] - rest[0]) // rest.step)
            yield from rest[-1:]
        elif not leaves_early:
            yield from _remarkable(iterator, place)
        elif next(iterator, _NOTHING) is not _NOTHING:
            say_cut(place)
            # The library's own loops have batches of one shape.
            if picker is _pickers.get(place) and frames.locate(sys._getframe(1)):
                channel.gap("last-batch", f"the loop at {place} may leave early, so its last batch was not rehearsed")
        return


def _project(before: dict[Meter, int], skipped: int) -> None:
    for meter, earlier in before.items():
        if (per_turn := meter.taken - earlier) > 0:
            meter.taken += per_turn * skipped
            meter.on_projection(meter.taken + per_turn)


def _remarkable(iterator: Iterator[Any], place: Location | None) -> Iterator[Any]:
    """Yield the last item and those unlike the rest, as far as the time for this loop allows."""
    global hurried
    first_entry, holds_batches = place not in _spent, place in _pickers
    started = time.monotonic()
    last, news = _NOTHING, 0
    for count, item in enumerate(iterator, 1):
        if last is not _NOTHING:
            say_cut(place)
        last = item
        if holds_batches and _pickers[place].inspect(item) and news < _MOST_TURNS:
            paused, news, last = time.monotonic(), news + 1, _NOTHING
            yield item
            started += time.monotonic() - paused
        elif _spent[place] + time.monotonic() - started > _SKIPPING_SECONDS or count > _MOST_PLAIN_ITEMS:
            say_cut(place)
            hurried = False
            last = next(iterator, last)
            if holds_batches and first_entry and not hurried:
                channel.gap("last-batch", f"the data of the loop at {place} did not end in the time allowed for it")
            hurried = None
            break
    _spent[place] += time.monotonic() - started
    if last is not _NOTHING:
        yield last
