"""What the program's rewritten loops call. A loop costs almost nothing until a step has run in it."""

import itertools
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

from tpuready.rehearsal.frames import is_main_thread
from tpuready.rehearsal.loops.counts import StepCounts
from tpuready.rehearsal.loops.exits import Exits
from tpuready.rehearsal.loops.turns import SHORT_LOOP, WHILE, LoopRun
from tpuready.rehearsal.session import Part, Session

_MOST_LISTED = 50
_WRITTEN_OUT = frozenset((list, tuple, dict, type({}.items()), type({}.keys()), type({}.values())))
_RUN_NO_CODE = _WRITTEN_OUT | {range, str, bytes, set}


class Loops(Part):
    """Watches each loop for its first step, and then hands it to a `LoopRun`."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._counts, self._hooks = session.part(StepCounts), session.hooks
        self.turn = None
        """The target of the `for` that a `while` loop has become."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _InAWorker, ()

    def each(self, items: Any, has_calls: bool, leaves_early: bool, distances: tuple[str, ...]) -> Iterable[Any]:
        """Return what a `for` loop goes through. `leaves_early` says that it has a `break` or `return`."""
        kind = type(items)
        if not has_calls and kind in _RUN_NO_CODE:
            return items
        if kind in _WRITTEN_OUT and len(items) <= _MOST_LISTED:
            return items  # models or settings that the program lists, each of which may differ
        if kind is range and not items[SHORT_LOOP:] and not self._hooks.loop_entered:
            return items
        return self.watched(items, leaves_early, distances=distances)

    def repeat(self, distances: tuple[str, ...]) -> Iterable[Any]:
        """Return the turns of a `while` loop."""
        return self.watched(WHILE, leaves_early=True, distances=distances)

    def watched(
        self, items: Any, leaves_early: bool = False, name: Hashable = None, distances: tuple[str, ...] = ()
    ) -> Iterator[Any]:
        """Yield the items of a loop. `name` tells apart the loops that a library runs for one line."""
        counts, number, item = self._counts, 0, None
        iterator: Iterator[Any] = itertools.repeat(None) if items is WHILE else itertools.chain(items)
        if not self._hooks.loop_entered:
            work = counts.work
            for item in iterator:
                yield item
                number += 1
                if counts.work != work:
                    break
            else:
                return
        if is_main_thread():
            run = LoopRun(self._session, items, leaves_early, name, Exits(self._session, distances))
            iterator = run.turns(iterator, number, item)
        for item in iterator:
            yield item


class _InAWorker:
    """What a function finds in place of `Loops` when it is sent to a worker process, where no step is watched."""

    def each(self, items: Iterable[Any], *traits: Any) -> Iterable[Any]:
        return items

    def repeat(self, *traits: Any) -> Iterable[Any]:
        return itertools.repeat(None)
