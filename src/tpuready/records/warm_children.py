"""What the parent and a child say to each other about imports, which a warm child makes ahead of its program."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Import:
    """The program imports an installed module for the first time. Sent to a warm child, it orders the same."""

    module: str
    settings: tuple[tuple[str, str | None], ...] = ()
    """The environment variables that have been written by then, with None for one that was removed."""


@dataclass(frozen=True)
class Handover:
    """No more imports follow. The child sends this back once it has made them all, and then waits for its job."""

    folder: str
    """The program's working directory."""


@dataclass(frozen=True)
class Unfit:
    """An import that the warm child made is not the one that its program would get, so it has ended."""

    number: int
    """The import's place among those that were ordered, from 0."""
    reason: str


@dataclass(frozen=True)
class OwnFiles:
    """The user's files that the program has loaded, also those that no `import` statement names."""

    paths: tuple[str, ...]
