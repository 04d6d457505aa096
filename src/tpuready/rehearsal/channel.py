"""The child's pipes to the parent."""

import faulthandler
import os
import signal
import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NoReturn

from tpuready import program
from tpuready.records import wire
from tpuready.records.gaps import GapCode, internal_failure
from tpuready.records.observations import Ended, Gap
from tpuready.rehearsal.job import Job

_decode = wire.Decoder([Job, *wire.every_record(), *vars(program).values()])

VARIABLE_MARK = b"\x1b[8470z"
"""Stands in the program's output where it set a variable, so that the parent knows the value before what follows."""


@dataclass(frozen=True)
class Variable:
    """The program sets an environment variable, which may hold a secret."""

    name: str
    value: str


class Channel:
    """Takes over standard input and output. The program gets an empty input, and prints to standard error."""

    def __init__(self) -> None:
        self._requests = os.fdopen(os.dup(0), "rb")
        self._observations = os.fdopen(os.dup(1), "wb")
        self._output = os.dup(2)
        self._lock = threading.RLock()
        self._process = os.getpid()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        if sys.platform != "win32":
            # The parent asks for the line at which a limit is reached. This answers even during a call of native code.
            faulthandler.register(signal.SIGURG, self._observations)

    @property
    def is_in_fork(self) -> bool:
        """A forked data loader shares the pipes, but not the lock, so it must not use them."""
        return os.getpid() != self._process

    def job(self) -> Job:
        """Wait for the job, which comes first."""
        try:
            return _decode(self._requests.readline())
        except ValueError as error:
            self._fail(f"it could not read its own job: {error}")

    def requests(self) -> Iterator[Any]:
        """Yield what the parent asks of a warm child before its job, or of any child after the program's end."""
        return map(_decode, self._requests)

    def emit(self, observation: object) -> None:
        """Send an observation."""
        try:
            line = wire.encode(observation)
        except (TypeError, ValueError) as error:
            self._fail(f"it could not send a record of the kind {type(observation).__name__}: {error}")
        if not self.is_in_fork:
            with self._lock:
                self._observations.write(line)
                self._observations.flush()

    def announce(self, name: str, value: str | None) -> None:
        """Tell the parent of an environment variable."""
        if value is not None and not self.is_in_fork:
            self.emit(Variable(name, value))
            os.write(self._output, VARIABLE_MARK)

    def _fail(self, how: str) -> NoReturn:
        self.emit(Gap(GapCode.INTERNAL, internal_failure(how), fatal=True))
        self.emit(Ended())
        os._exit(0)
