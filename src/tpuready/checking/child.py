"""The parent's handle on the rehearsal's process."""

import collections
import contextlib
import os
import queue
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import is_dataclass

from tpuready import masking
from tpuready.records import observations, wire
from tpuready.records.gaps import GapCode, internal_failure
from tpuready.rehearsal.channel import VARIABLE_MARK, Variable
from tpuready.rehearsal.job import Job

_decode = wire.Decoder([Variable, *wire.every_record()])
_CONTROL = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_MOST_LINE_BYTES = 4096
_CONTEXT = 64
"""The characters before a line in which a secret that goes on in it may begin."""
_SECONDS_FOR_A_VARIABLE = 5
_SECONDS_FOR_STACKS, _SECONDS_OF_SILENCE = 0.5, 0.03
_NO_MEMORY = " (as happens when memory runs out)"
_SIGNAL_HINTS = {"SIGKILL": _NO_MEMORY, "SIGBUS": " (as happens when the disk under a memory-mapped file is full)"}
_WINDOWS_CRASHES = {
    0xC0000005: "an access violation",
    0xC0000017: f"a failed allocation{_NO_MEMORY}",
    0xC000001D: "an illegal instruction",
    0xC00000FD: "a stack overflow",
    0xC000012D: f"a failed allocation{_NO_MEMORY}",
    0xC0000374: "a corrupted heap",
    0xC0000409: "an abort",
}


def environment(job: Job) -> dict[str, str]:
    """Return the child's environment, to which the guard adds its own settings."""
    settings = {
        "CUDA_VISIBLE_DEVICES": "",
        "MALLOC_ARENA_MAX": "2",  # glibc otherwise keeps freed memory for each of the frameworks' many threads
        "MPLBACKEND": "Agg",  # plots open no window
        "PYTHONHASHSEED": _hash_seed(job),
        "PYTHONUNBUFFERED": "1",
        "PYTHONIOENCODING": "utf-8:replace",
        "TF_CPP_MIN_LOG_LEVEL": "2",
        "TF_ENABLE_ONEDNN_OPTS": "0",  # its convolution gives the wrong shape for a core with no rows
    }
    if job.legacy_keras:
        settings["TF_USE_LEGACY_KERAS"] = "1"
    if job.tpu.platform == "kaggle":
        settings |= {"TPU_NAME": "local", "ISTPUVM": "1"}
    return {**os.environ, **settings}


def _hash_seed(job: Job) -> str:
    """A fixed seed makes a program lower to the same bytes, which the cache relies on.

    Real hosts each draw their own, and so order a set of strings differently, unless they are all started with one.
    """
    is_shared = os.environ.get("PYTHONHASHSEED", "").isdigit()
    return "0" if is_shared else str(job.host)


def describe_end(status: int | None) -> str:
    """Say how a process with this exit status has ended."""
    if status in _WINDOWS_CRASHES:
        return f"crashed with {_WINDOWS_CRASHES[status]}"
    if status is None or status >= 0:
        return f"ended abruptly with exit code {status}"
    name = next((each.name for each in signal.Signals if each == -status), f"signal {-status}")
    return f"was killed by {name}{_SIGNAL_HINTS.get(name, '')}"


class Child:
    """Reads a running rehearsal's observations, and keeps the end of what the program prints."""

    def __init__(self, process: subprocess.Popen[bytes], echo: Callable[[str], None] | None = None) -> None:
        self._process = process
        self.echo = echo
        self._outbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._inbox: queue.SimpleQueue[object] = queue.SimpleQueue()
        self._output: collections.deque[str] = collections.deque(maxlen=4)
        self._stacks: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._variables = threading.Semaphore(0)
        self._is_halting = False
        self._readers = [threading.Thread(target=read, daemon=True) for read in (self._observe, self._listen)]
        for reader in self._readers:
            reader.start()
        threading.Thread(target=self._write, daemon=True).start()  # a child that is importing reads nothing

    def send(self, record: object) -> None:
        """Send a job or a request; a child that has died is noticed by `receive`."""
        self._outbox.put(wire.encode(record))

    def hang_up(self) -> None:
        """Say that nothing more will be sent."""
        self._outbox.put(b"")

    def receive(self, deadline: float) -> object | None:
        """Return the next observation, or None once the child is gone. Raises TimeoutError at the deadline."""
        gone = False
        while (left := deadline - time.monotonic()) > 0:
            try:
                return self._inbox.get(timeout=min(left, 0.25))
            except queue.Empty:
                # The program's own children may hold the pipe open after its death.
                if gone:
                    return None
                gone = self._process.poll() is not None
        raise TimeoutError

    def last_words(self) -> str:
        """Return the last line that the program printed."""
        return self._output[-1][:300] if self._output else ""

    def death(self) -> str:
        """Say how a child that did not reach the program's end has ended."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(2)
        self._readers[1].join(0.5)
        return describe_end(self._process.returncode)

    def halt(self) -> str:
        """Kill the child, and return the stacks of its threads at that moment where the system can ask for them."""
        lines: list[bytes] = []
        self._is_halting = True
        if sys.platform != "win32":
            self._process.send_signal(signal.SIGURG)
            with contextlib.suppress(queue.Empty):
                lines.append(self._stacks.get(timeout=_SECONDS_FOR_STACKS))
                while True:
                    lines.append(self._stacks.get(timeout=_SECONDS_OF_SILENCE))
        self._process.kill()
        return b"".join(lines).decode(errors="replace")

    def _write(self) -> None:
        assert self._process.stdin
        with contextlib.suppress(OSError, ValueError):  # the pipe is closed
            while line := self._outbox.get():
                self._process.stdin.write(line)
                self._process.stdin.flush()

    def _observe(self) -> None:
        with contextlib.suppress(OSError, ValueError):  # the pipe is closed
            for line in self._process.stdout or ():
                if self._is_halting:
                    # What the program does from here on may come from the shortage, and is no evidence.
                    if not line.startswith(b"{"):
                        self._stacks.put(line)
                elif line.endswith(b"\n") and not self._take(line):  # the child's death may cut its last line off
                    self._process.kill()
                    break
        self._inbox.put(None)

    def _take(self, line: bytes) -> bool:
        """Pass a record on. One that cannot be read ends the check, since those after it may depend on it."""
        try:
            record = _decode(line)
            if not is_dataclass(record):
                raise ValueError("not a record")
        except Exception as error:
            message = internal_failure(f"it could not read a record from the rehearsal: {str(error)[:200]}")
            self._inbox.put(observations.Gap(GapCode.INTERNAL, message, fatal=True))
            self._inbox.put(observations.Ended())
            return False
        if isinstance(record, Variable):
            masking.learn_variable(record.name, record.value)
            self._variables.release()
        else:
            self._inbox.put(record)
        return True

    def _listen(self) -> None:
        before = ""
        with contextlib.suppress(OSError, ValueError):
            while self._process.stderr and (raw := self._process.stderr.readline(_MOST_LINE_BYTES)):
                for _ in range(raw.count(VARIABLE_MARK)):
                    self._variables.acquire(timeout=_SECONDS_FOR_A_VARIABLE)
                text = before + _CONTROL.sub("", raw.decode(errors="replace"))
                self._show(masking.spliced(text, masking.spans(text), start=len(before)).rstrip())
                before = text[-_CONTEXT:]

    def _show(self, line: str) -> None:
        if line:
            self._output.append(line)
            # Reading must go on where showing fails, or the program would wait on a full pipe.
            with contextlib.suppress(Exception):
                if self.echo:
                    self.echo(line)
