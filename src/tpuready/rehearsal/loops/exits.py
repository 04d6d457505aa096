"""Telling the length of a loop that ends by a counter, as `while step < total` does. It serves only to count steps."""

import contextlib
import operator

from tpuready.rehearsal.session import Session


class Exits:
    """The ways out of one entry into a loop, each as a number in the program's terms that rises to zero."""

    def __init__(self, session: Session, distances: tuple[str, ...]) -> None:
        self._code, self._distances = session.code, distances
        self._first: dict[str, tuple[int, int]] = {}

    def length(self, turns: int) -> int | None:
        """Read the numbers after some turns. From the second time on, return the turns that the loop will have."""
        frame, lengths = self._code.caller().frame, []
        for spelling in self._distances:
            with contextlib.suppress(Exception):  # it is no whole number, or has no value yet
                now = operator.index(eval(spelling, frame.f_globals, frame.f_locals))
                earlier, before = self._first.setdefault(spelling, (turns, now))
                stride, rest = divmod(now - before, turns - earlier)
                if stride > 0 and not rest:
                    lengths.append(turns - now // stride)
        return min(lengths, default=None)
