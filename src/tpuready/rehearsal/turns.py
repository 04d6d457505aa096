"""Following one entry into a loop: how many turns have trained, and which turn comes next."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from tpuready.rehearsal.forecasts import Forecast
from tpuready.rehearsal.frames import is_main_thread
from tpuready.rehearsal.probes import Probes
from tpuready.rehearsal.sampling import FIRST_BATCHES
from tpuready.rehearsal.session import Session
from tpuready.rehearsal.tally import LoopTally, Tally

if TYPE_CHECKING:
    from tpuready.rehearsal.loops import Loops

MOST_TURNS = 8
_LONG_SKIP = 100
"""So many turns are taken to outlast any interval that the loop measures on the clock."""


class Turns:
    """Follows one entry into a loop, and decides when it has run enough."""

    def __init__(self, loops: "Loops", session: Session) -> None:
        self._loops = loops
        self._session = session
        self._probes = session.part(Probes)
        self.forecast = Forecast()
        self.tally = LoopTally(session.part(Tally))
        self._stepping_turns = 0
        self._steps, self._new_steps = loops.steps, loops.new_steps
        self._latest_was_new = False
        self._has_begun = False
        self._has_visited_last = False
        # Steps of the main thread must not cut the loops of a thread that loads data meanwhile.
        self._may_cut = is_main_thread()

    def __reduce__(self) -> tuple[Any, ...]:
        return Uncut, ()

    @property
    def number(self) -> int:
        """The number that the next turn has in the real run, from 0."""
        return self.forecast.turn

    @property
    def enough(self) -> bool:
        usual = MOST_TURNS if self._latest_was_new else FIRST_BATCHES
        return self._stepping_turns >= usual + 2 * self._session.job.is_second

    def ran_step(self) -> bool:
        """End a turn, and say whether a step has run in it."""
        loops = self._loops
        self.forecast.end_turn()
        self.tally.end_turn()
        if loops.steps == self._steps or not self._may_cut:
            return False
        if not self._stepping_turns:  # only now is it worth reading the loop's tests
            self._probes.forecasts.append(self.forecast)
        self._stepping_turns += 1
        self._latest_was_new = loops.new_steps != self._new_steps
        self._steps, self._new_steps = loops.steps, loops.new_steps
        return True

    def skip_to(self, turn: int) -> None:
        """Make `turn` the next one, with the counters that the loop's tests depend on."""
        self.tally.skip(turn - self.number)
        if turn - self.number >= _LONG_SKIP:
            self._probes.let_time_pass(self.forecast)
        self._probes.skip(self.forecast, turn)

    def again(self) -> bool:
        """Say whether a `while` loop whose condition holds may take another turn. Only counters tell it its turn."""
        has_begun, self._has_begun = self._has_begun, True
        if not has_begun or not self.ran_step() or not self.enough:
            return True
        may_visit = self.forecast.has_counters and not self._has_visited_last
        visit = self.forecast.next_visit() if may_visit else None
        if visit is None and may_visit:
            visit, self._has_visited_last = self.forecast.last_turn(), True
        if visit != self.number:
            self._loops.say_cut(self._session.code.here())
        if visit is None or visit < self.number:
            self.tally.lose_count()
        if visit is None:
            return self._probes.let_time_pass(self.forecast)
        if visit < self.number:
            return False
        self.skip_to(visit)
        return True

    def close(self) -> None:
        """End the loop."""
        if self.forecast in self._probes.forecasts:
            self._probes.forecasts.remove(self.forecast)


class Uncut:
    """What a function finds in place of `Loops` when it is sent to a worker process, where no step is watched."""

    def each(self, items: Iterable[Any], leaves_early: bool) -> Iterable[Any]:
        return items

    def turns(self) -> "Uncut":
        return self

    def again(self) -> bool:
        return True

    def close(self) -> None:
        return None
