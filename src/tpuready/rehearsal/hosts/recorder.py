"""Writing down a host's itinerary.

Loops are cut, so meetings cannot be counted. Each is filed under the turns of the loops around it, and the second host
runs the very turns that the first one ran.
"""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

from tpuready.records.failures import Raised
from tpuready.records.gaps import GapCode
from tpuready.records.hosts import Itinerary, Meeting, Statement
from tpuready.records.location import Location
from tpuready.rehearsal.frames import is_main_thread
from tpuready.rehearsal.hosts.entries import Entry, Events
from tpuready.rehearsal.loops import Loops
from tpuready.rehearsal.sampling import BatchHistory
from tpuready.rehearsal.session import Part, Session
from tpuready.rehearsal.turns import Turns

MOST_MEETINGS = 20_000


class Recorder(Part):
    """The meetings so far, and the loops that are open."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.has_cut = False
        """Some turns were left out, so the program's state may no longer be that of the real run."""
        first = session.job.first_host
        self._guides = {statement.place: statement.events for statement in first.statements} if first else {}
        self._statements: dict[Location, Events] = {}
        self._failed: set[Location] = set()
        self._open: list[Entry] = []
        self._starting: Entry | None = None
        self._meetings = 0
        self._place = Location(session.job.program.path, 0)
        self._begin(self._place)

    def install(self) -> None:
        """Follow the statements and loops from here on."""
        session, loops = self._session, self._session.part(Loops)
        session.hooks.statement_begins.add(self._begin)
        session.hooks.failed.add(self._note_failure)
        session.patcher.around(loops, "_cut")(self._follow_items)
        session.patcher.around(loops, "turns")(self._follow_turns)
        session.patcher.around(loops, "say_cut")(self._note_cut)
        if session.job.first_host:
            # A batch with a new highest label would get a turn that the first host did not run.
            session.patcher.replace(BatchHistory, "_new_values", lambda history, values: set())

    def counterpart(self, meeting: Meeting) -> Meeting | None:
        """Return the first host's side of a meeting that is about to be added."""
        return self._events.counterpart(meeting) if self._guides else None

    def add(self, meeting: Meeting) -> None:
        self._meetings += 1
        if self._meetings > MOST_MEETINGS:
            self._failed.add(self._place)
            self._session.gap(GapCode.HOSTS, f"only the hosts' first {MOST_MEETINGS:,} shared calls were compared")
            return
        around = self._statements[self._place]
        for entry in self._open:
            if entry.keep_turn():
                around.items.append(entry)
            around = entry.events
        around.items.append(meeting)

    def itinerary(self) -> Itinerary:
        statements = (
            Statement(place, events.recorded(), place in self._failed) for place, events in self._statements.items()
        )
        return Itinerary(self._session.job.host, tuple(statements))

    @property
    def _events(self) -> Events:
        return self._open[-1].events if self._open else self._statements[self._place]

    def _begin(self, place: Location) -> None:
        self._place = place
        self._statements.setdefault(place, Events(self._guides.get(place, ())))

    def _note_failure(self, error: BaseException, raised: Raised) -> Raised:
        self._failed.add(self._place)
        return raised

    def _note_cut(self, say: Any, *args: Any) -> None:
        say(*args)
        self.has_cut = True
        if self._open and is_main_thread():
            self._open[-1].was_cut = True

    def _follow_items(self, cut: Any, items: Iterable[Any], iterator: Iterator[Any], leaves_early: bool) -> Any:
        """Built of C's iterators, so that no frame comes between the program and its loop."""
        if not is_main_thread():
            return cut(items, iterator, leaves_early)
        entry = self._starting = self._events.enter(self._session.code.here(), leaves_early)
        chosen = cut(items, itertools.chain(iterator, entry.after_items()), leaves_early)
        return itertools.chain(map(entry.begin_item, chosen), entry.after_turns(isinstance(items, range)))

    def _follow_turns(self, make: Any) -> Turns:
        turns: Turns = make()
        if not is_main_thread():
            return turns
        entry = self._starting or self._events.enter(self._session.code.here(), leaves_early=True)
        entry.turns, self._starting = turns, None
        self._open.append(entry)
        again, close = turns.again, turns.close

        def again_followed() -> bool:
            goes_on = again()
            if goes_on:
                entry.begin_turn()
            entry.is_cut_off = not goes_on
            return goes_on

        def close_followed() -> None:
            close()
            if entry in self._open:
                self._open.remove(entry)

        def guided_visit(end: float = math.inf) -> int | None:
            last = turns.forecast.last_turn()
            return entry.guided_visit(turns.number, end if last is None else min(end, last + 1))

        vars(turns).update(again=again_followed, close=close_followed)
        if entry.guide:
            vars(turns.forecast).update(next_visit=guided_visit)
        return turns
