"""The child's line to the parent."""

import faulthandler
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from typing import IO, Any, NoReturn

from tpuready import program
from tpuready.records import wire
from tpuready.records.findings import Location
from tpuready.records.observations import Deviation, Ended, Gap, Resize
from tpuready.records.tpus import Tpu
from tpuready.rehearsal.job import Job

_decode = wire.Decoder([Job, Tpu, Resize, Location, *vars(program).values()])
_lock = threading.RLock()
_said: set[object] = set()
_requests: IO[bytes]
_send: Callable[[bytes], object]

job: Job
at_end: list[Callable[[], None]] = []
"""Work put off until the program is over, so that the program cannot notice it."""


def open_pipes() -> None:
    """Take over standard input and output, leave the program an empty input, and read the job."""
    global _requests, _send, job
    _requests = os.fdopen(os.dup(0), "rb")
    pipe, owner = os.fdopen(os.dup(1), "wb"), os.getpid()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)

    def send(line: bytes) -> None:
        if os.getpid() == owner:  # a forked data loader shares the pipe, but not the lock
            with _lock:
                pipe.write(line)
                pipe.flush()

    _send = send
    if sys.platform != "win32":
        # The parent asks for the line at which a limit is reached. This answers even during a call of native code.
        faulthandler.register(signal.SIGURG, pipe)
    try:
        job = _decode(_requests.readline())
    except ValueError as error:
        _failed(f"it could not read its own job: {error}")


def requests() -> Iterator[Any]:
    """Yield what the parent asks after the program's end."""
    return map(_decode, _requests)


def emit(observation: object) -> None:
    """Send an observation."""
    try:
        line = wire.encode(observation)
    except (TypeError, ValueError) as error:
        _failed(f"it could not send a record of the kind {type(observation).__name__}: {error}")
    _send(line)


def emit_once(observation: object) -> None:
    """Send an observation unless an equal one was sent before."""
    if observation not in _said:
        _said.add(observation)
        emit(observation)


def gap(code: str, message: str, deviation: Deviation | None = None, remedy: str = "") -> None:
    """Say that something went unchecked."""
    emit_once(Gap(code, message, deviation, remedy))


def give_up(code: str, message: str) -> NoReturn:
    """End the rehearsal with an inconclusive verdict, in a way that the program cannot catch."""
    emit(Gap(code, message, fatal=True))
    emit(Ended())
    os._exit(0)


def _failed(how: str) -> NoReturn:
    give_up("internal", f"tpuready itself failed ({how}); this says nothing about the program, so please report it")
