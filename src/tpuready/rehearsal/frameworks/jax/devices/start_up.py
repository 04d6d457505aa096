"""Calls and settings that count only before JAX's back end has started."""

import itertools
import os
import subprocess
import sys
from typing import Any

import jax

from tpuready.records.location import Location
from tpuready.records.observations import Stack
from tpuready.records.start_up import TooLate
from tpuready.rehearsal import frames
from tpuready.rehearsal.frameworks.jax import internals
from tpuready.rehearsal.session import Part, Session

_OPTIONS = ("jax_platforms", "jax_platform_name", "jax_num_cpu_devices")
# Not JAX_PLATFORMS, which programs set late on purpose, to keep their workers off the TPU.
_VARIABLES = ("XLA_FLAGS", "LIBTPU_INIT_ARGS")


class StartUp(Part):
    """Where the back end started, and what came too late for it."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._started: Stack = ()
        self._settings: dict[Location, None] = {}
        self._read: dict[str, str | None] = {}
        self._unread: dict[str, TooLate] = {}
        """The variables that were changed after the start, and that no other process has inherited since."""

    def note_start(self) -> None:
        self._started = self._session.code.stack()
        self._read = {name: os.environ.get(name) for name in _VARIABLES}

    def install(self) -> None:
        session, around = self._session, self._session.patcher.around
        session.hooks.program_ended.add(self._report_variables)

        @around(jax.distributed, "initialize")
        def _(initialize: Any, *args: Any, **kwargs: Any) -> Any:
            if internals.backends_are_initialized():
                session.emit_once(self._too_late("call", "jax.distributed.initialize()"))
            return initialize(*args, **kwargs)

        session.hooks.environment_written.add(self._note_variable)

        def inherit(start: Any, *args: Any, **kwargs: Any) -> Any:
            self._unread.clear()
            return start(*args, **kwargs)

        around(subprocess.Popen, "__init__")(inherit)
        session.hooks.worker_started.add(self._unread.clear)

    def set_option(self, update: Any, name: str, value: Any) -> None:
        """Wraps `jax.config.update`."""
        asks_for_the_tpu = not value or str(value).startswith("tpu")
        if name in _OPTIONS and not asks_for_the_tpu and self._is_late_and_the_users():
            self._session.emit_once(self._too_late("option", name))
        update(name, value)
        self._note_setting()

    def _note_variable(self, name: str, value: str | None) -> None:
        if value is None:
            return
        if name in self._read and self._is_late_and_the_users():
            self._unread.setdefault(name, self._too_late("variable", name))
            if value == self._read[name]:
                del self._unread[name]
        self._note_setting()

    def _note_setting(self) -> None:
        """A library that sets something as it is imported does that for itself."""
        callers = itertools.takewhile(
            lambda frame: not self._session.code.locate(frame), frames.outwards(sys._getframe())
        )
        if self._started and not any(frame.f_code.co_name == "<module>" for frame in callers):
            stack = self._session.code.stack()
            self._settings.update(dict.fromkeys(stack if stack != self._started else ()))  # the start sets some itself

    def _is_late_and_the_users(self) -> bool:
        """What a library sets as it is imported is not the user's to move."""
        caller = self._session.code.caller(through=("os", "collections"))
        return internals.backends_are_initialized() and caller.owner == "user"

    def _too_late(self, kind: Any, name: str) -> TooLate:
        return TooLate(kind, name, self._session.code.stack(), self._started, tuple(self._settings))

    def _report_variables(self) -> None:
        for seen in self._unread.values():
            self._session.emit(seen)
