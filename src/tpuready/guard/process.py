"""tpuready's handle on the supervisor, which stands for the child."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from tpuready.guard.config import READY, SupervisorConfig

assert sys.platform != "win32"

_BOOTSTRAP = "import sys; sys.path.append(sys.argv[2]); from tpuready.guard.supervisor import main; main()"
_SECONDS_TO_CLEAN_UP = 30


class SupervisorProcess(subprocess.Popen[bytes]):
    """A process with the child's streams, signals and exit status."""

    def __init__(self, config: SupervisorConfig) -> None:
        lifeline, orders, report = os.pipe(), os.pipe(), os.pipe()
        self._lifeline = os.fdopen(lifeline[1], "wb", buffering=0)
        self._orders = os.fdopen(orders[1], "wb")
        self._report = os.fdopen(report[0], "rb")
        config = config._replace(lifeline=lifeline[0], orders=orders[0], report=report[1])
        theirs = (config.lifeline, config.orders, config.report)
        flags = "-ISB" if sys.dont_write_bytecode else "-IS"
        try:
            super().__init__(
                [sys.executable, flags, "-c", _BOOTSTRAP, json.dumps(config), str(Path(__file__).parents[2])],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                pass_fds=theirs,
                start_new_session=True,
            )
        except BaseException:
            self._close_pipes()
            raise
        finally:
            for descriptor in theirs:
                os.close(descriptor)

    def await_ready(self) -> None:
        """Wait until the guard stands, or raise OSError with the reason why it does not."""
        if (answer := self._report.read()) != READY:
            raise OSError(answer.decode() or "the guard's process ended while setting up")

    def run(self, command: Sequence[str], env: Mapping[str, str]) -> None:
        """Turn the waiting child into `command`."""
        self._orders.write(json.dumps([command, env]).encode() + b"\n")
        self._orders.close()

    def send_signal(self, sig: int) -> None:
        """Signal the child; SIGKILL ends its descendants too."""
        if sig != signal.SIGKILL:
            super().send_signal(sig)
        elif not self._lifeline.closed:
            # Closing alone would not do if a fork of this process holds the pipe too.
            with contextlib.suppress(BrokenPipeError), self._lifeline:
                self._lifeline.write(b"\n")

    def stop(self) -> None:
        """Kill the child and its descendants, and wait for the supervisor to finish."""
        try:
            self.kill()
            self.wait(_SECONDS_TO_CLEAN_UP)
        except subprocess.TimeoutExpired:
            super().send_signal(signal.SIGKILL)
        finally:
            self._close_pipes()
        self.wait()
        for stream in filter(None, (self.stdin, self.stdout, self.stderr)):
            with contextlib.suppress(OSError):
                stream.close()

    def _close_pipes(self) -> None:
        for pipe in (self._lifeline, self._orders, self._report):
            with contextlib.suppress(BrokenPipeError):
                pipe.close()
