"""The collectives of one turn, and the turns of one entry into a loop, while they are being collected.

On the second host each has a guide: the same turn or loop as the first host ran it.
"""

import collections

from tpuready.records.hosts import Collective, Event, Loop, Turn
from tpuready.rehearsal.loops.turns import WHILE, LoopRun


class Events:
    """What happens directly in one turn, or in one statement at the top level."""

    def __init__(self, guide: tuple[Event, ...] = ()) -> None:
        self.items: list[Collective | Entry] = []
        self._guide = guide
        self._counts: collections.Counter[object] = collections.Counter()

    def counterpart(self, collective: Collective) -> Collective | None:
        """Count a collective, and return the first host's call that it pairs with."""
        earlier = self._count(collective.identity)
        alike = [each for each in self._guide if isinstance(each, Collective) and each.identity == collective.identity]
        return alike[earlier] if earlier < len(alike) else None

    def enter(self, run: LoopRun) -> "Entry":
        """Begin a loop. It is listed only once it has had a collective."""
        entry = self._count(run.place)
        loops = (each for each in self._guide if isinstance(each, Loop))
        run.guide = next((loop for loop in loops if (loop.place, loop.entry) == (run.place, entry)), None)
        return Entry(run, entry)

    def recorded(self) -> tuple[Event, ...]:
        return tuple(each if isinstance(each, Collective) else each.recorded() for each in self.items)

    def _count(self, key: object) -> int:
        self._counts[key] += 1
        return self._counts[key] - 1


class Entry:
    """One entry into a loop."""

    def __init__(self, run: LoopRun, entry: int) -> None:
        self.run, self._entry = run, entry
        self._guide_turns = {turn.number: turn.events for turn in run.guide.turns} if run.guide else {}
        self._turns: dict[int, Events] = {}
        self._running: tuple[int, Events] | None = None

    @property
    def events(self) -> Events:
        """Those of the turn that is running."""
        number = self.run.number - 1
        if self._running is None or self._running[0] != number:
            self._running = number, Events(self._guide_turns.get(number, ()))
        return self._running[1]

    def keep_turn(self) -> bool:
        """Note that the running turn has had a collective, and say whether it is the loop's first such turn."""
        is_first = not self._turns
        self._turns[self.run.number - 1] = self.events
        return is_first

    def recorded(self) -> Loop:
        run, turns = self.run, tuple(Turn(number, events.recorded()) for number, events in self._turns.items())
        # The last turn of a `while` loop only finds that its test no longer holds.
        reached = run.number - (run.items is WHILE and not run.is_cut_off and run.number - 1 not in self._turns)
        return Loop(run.place, turns, reached, not run.is_cut_off, tuple(run.skipped), run.leaves_early, self._entry)
