"""The events of a rehearsal that its parts can listen to. No part patches another."""

from collections.abc import Callable, Iterator
from typing import Any, Generic, ParamSpec

from tpuready.records.failures import Raised
from tpuready.records.location import Location

Arguments = ParamSpec("Arguments")


class Hook(Generic[Arguments]):
    """One kind of event. Calling it tells its listeners, in the order in which they were added."""

    def __init__(self) -> None:
        self._listeners: list[Callable[Arguments, Any]] = []

    def add(self, listener: Callable[Arguments, Any]) -> None:
        self._listeners.append(listener)

    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> None:
        for listener in self._listeners:
            listener(*args, **kwargs)

    def __iter__(self) -> Iterator[Callable[Arguments, Any]]:
        return iter(self._listeners)

    def __bool__(self) -> bool:
        return bool(self._listeners)


class Hooks:
    """Every hook of one session."""

    def __init__(self) -> None:
        self.statement_begins: Hook[[Location]] = Hook()
        """The program goes on to its next statement at the top level."""
        self.environment_written: Hook[[str, str | None]] = Hook()
        """A variable was given a value, or was removed."""
        self.failed: Hook[[BaseException, Raised]] = Hook()
        """The program did not catch an exception. Each listener returns the record, with the facts that it knows."""
        self.program_ended: Hook[[]] = Hook()
        """For work that is put off, so that the program cannot notice it."""
