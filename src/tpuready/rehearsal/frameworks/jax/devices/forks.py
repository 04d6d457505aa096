"""Processes forked after JAX has started. They lack its threads, so one that computes with it would wait for ever."""

import os
import sys
import threading
import time
from typing import Any, NoReturn

import jax

from tpuready.records import wire
from tpuready.records.gaps import GapCode
from tpuready.records.location import Location
from tpuready.records.observations import Stack
from tpuready.records.runtime import UsedInFork
from tpuready.rehearsal.frameworks.jax import internals
from tpuready.rehearsal.session import Part, Session

_WAYS_TO_A_DEVICE = (internals.EAGER_OPERATION, internals.PUT_PARTS, internals.SHARD_ARGS)
_SECONDS_TO_BE_HEARD = 30


class Forks(Part):
    """Listens to such processes, and ends the rehearsal as soon as one of them uses JAX."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._pipe: tuple[int, int] | None = None
        self._forked_at: Stack = ()
        self._is_listening = False

    def install(self) -> None:
        for owner, name in _WAYS_TO_A_DEVICE:
            self._session.patcher.expect(owner, name)
        if sys.platform != "win32":
            os.register_at_fork(before=self._before, after_in_parent=self._in_parent, after_in_child=self._in_child)

    def _before(self) -> None:
        if internals.has_started():  # another thread may hold JAX's lock
            self._pipe = self._pipe or os.pipe()
            self._forked_at = self._session.code.stack()

    def _in_parent(self) -> None:
        if self._pipe and not self._is_listening:
            self._is_listening = True
            threading.Thread(target=self._listen, args=(self._pipe[0],), daemon=True).start()

    def _in_child(self) -> None:
        if self._pipe:
            self._is_listening = True
            jax.config.update("jax_disable_jit", True)  # a function that was compiled before would bypass Python
            for owner, name in _WAYS_TO_A_DEVICE:
                self._session.patcher.replace(owner, name, self._report_use)

    def _report_use(self, *args: Any, **kwargs: Any) -> NoReturn:
        assert self._pipe
        os.write(self._pipe[1], wire.encode(UsedInFork(self._session.code.here(), self._forked_at)))
        time.sleep(_SECONDS_TO_BE_HEARD)  # the program would take an earlier end for an error of its own
        os._exit(1)

    def _listen(self, descriptor: int) -> None:
        line = os.fdopen(descriptor, "rb").readline()
        used = wire.Decoder([UsedInFork, Location])(line)
        self._session.emit(used)
        self._session.give_up(GapCode.NOT_REACHED, "the check ended where a forked process used JAX")
