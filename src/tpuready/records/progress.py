"""What of the program a rehearsal ran, and what that looked at."""

from dataclasses import dataclass

from tpuready.records.location import Location


@dataclass(frozen=True)
class Completed:
    """The top-level statement that begins at a line ran to its end."""

    location: Location


@dataclass(frozen=True)
class OwnMagic:
    """A magic that IPython lacks was run all the same, since the program had defined it."""

    location: Location


@dataclass(frozen=True)
class KindRead:
    """The program, or a library on its behalf, learned something that differs between generations of TPU."""
