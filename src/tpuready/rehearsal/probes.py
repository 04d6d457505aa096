"""Passing what the program compares, counts and reads from the clock to the loops that it is in."""

import math
from typing import Any

from tpuready.rehearsal.forecasts import COMPARISONS, Forecast, Test
from tpuready.rehearsal.frames import is_main_thread
from tpuready.rehearsal.session import Part, Session

RUNTIME = "__tpuready_probes__"
_MOST_MEMBERS = 256


class Probes(Part):
    """What the rewritten code calls. It changes a value only to make up for turns that were left out."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.tests: list[Test] = []
        self.counters = 0
        self.forecasts: list[Forecast] = []
        """Those of the loops that the main thread is in, and that may train."""
        self.missed: dict[int, int] = {}
        """What each counter must still add for turns that were left out."""
        self._operands: dict[int, list[Any]] = {}
        self._seconds_left_out = 0.0
        self._waited: set[Test] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        return Unwatched, ()

    def value(self, test: int, value: Any) -> Any:
        if self.forecasts and is_main_thread():
            self._operands[test] = [value if self.tests[test].reads_clock else _whole(value), None]
        return value

    def modulus(self, test: int, modulus: Any, is_last: bool) -> Any:
        if self.forecasts and test in self._operands:
            self._operands[test][1] = _whole(modulus) or False
            if is_last:
                self.limit(test, 0)
        return modulus

    def limit(self, number: int, limit: Any) -> Any:
        if number not in self._operands or not is_main_thread():
            return limit
        value, modulus = self._operands.pop(number)
        test = self.tests[number]
        if test.reads_clock:
            self._read_interval(test, value, limit)
        elif value is not None and modulus is not False:
            known = _members(limit) if test.comparison.endswith("In") else _whole(limit)
            if known is not None:
                test.outcomes.add(COMPARISONS[test.comparison](value % modulus if modulus else value, known))
                for forecast in self.forecasts:
                    forecast.read(test, value, modulus, known)
        return limit

    def _read_interval(self, test: Test, value: Any, limit: Any) -> None:
        if isinstance(value, int | float) and isinstance(limit, int | float) and math.isfinite(value - limit):
            for forecast in self.forecasts:
                forecast.waits[test] = abs(value - limit)

    def clock(self, seconds: Any) -> Any:
        return seconds + self._seconds_left_out if type(seconds) is float else seconds

    def skip(self, forecast: Forecast, turn: int) -> None:
        """Make `turn` a loop's next one, and note what its counters have missed."""
        for counter, missed in forecast.skip_to(turn).items():
            self.missed[counter] = self.missed.get(counter, 0) + missed

    def let_time_pass(self, forecast: Forecast) -> bool:
        """Put the program's clock forward past a loop's intervals, and say whether any was still to come."""
        waits = {test: wait for test, wait in forecast.waits.items() if test.is_wanted and test not in self._waited}
        self._waited.update(waits)
        self._seconds_left_out += max(waits.values(), default=-1) + 1
        return bool(waits)

    def count(self, counter: int, old: Any, added: Any) -> Any:
        if (self.forecasts or self.missed) and type(old) is int and type(added) is int and is_main_thread():
            added += self.missed.pop(counter, 0)
            for forecast in self.forecasts:
                forecast.count(counter, old, added)
        return added


class Unwatched:
    """What a function finds in place of `Probes` when it is sent to a worker process."""

    def value(self, test: int, value: Any, is_last: bool = False) -> Any:
        return value

    modulus = limit = value

    def clock(self, seconds: Any) -> Any:
        return seconds

    def count(self, counter: int, old: Any, added: Any) -> Any:
        return added


def _whole(value: Any) -> int | None:
    """Return a whole number of Python, NumPy or a framework as an int. One that is only traced has no value."""
    if type(value) is int:
        return value
    if type(value) is float:
        return int(value) if value.is_integer() and abs(value) >= 1 else None  # such as 1e5
    dtype = getattr(value, "dtype", None) if hasattr(type(value), "__index__") else None
    if "int" not in str(dtype) or getattr(value, "shape", None) != ():
        return None
    try:
        return int(value)
    except Exception:
        return None


def _members(collection: Any) -> tuple[int, ...] | None:
    if type(collection) not in (list, tuple, set, frozenset, dict) or len(collection) > _MOST_MEMBERS:
        return None
    return tuple(collection) if all(type(member) is int for member in collection) else None
