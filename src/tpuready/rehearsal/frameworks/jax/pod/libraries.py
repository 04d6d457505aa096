"""The libraries in which the hosts meet: Orbax at its barriers, and Keras for each batch of a data set."""

import functools
import importlib
import sys
from types import FrameType
from typing import Any

from tpuready.records.hosts import Collective
from tpuready.records.observations import Stack
from tpuready.rehearsal import frames
from tpuready.rehearsal.frameworks.jax import internals
from tpuready.rehearsal.frameworks.jax.pod.host import Host
from tpuready.rehearsal.frameworks.jax.pod.recording import Collectives
from tpuready.rehearsal.hosts.recorder import Recorder
from tpuready.rehearsal.session import Part, Session


class _Orbax(Part):
    """The call into Orbax that was last recorded. One call passes many barriers, and counts once."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._call: FrameType | None = None

    def install(self, multihost: Any) -> None:
        self._session.patcher.expect(multihost, internals.BARRIER)
        self._session.patcher.replace(multihost, internals.IS_PRIMARY, lambda primary_host: True)
        self._session.patcher.around(multihost, internals.SKIPS_BARRIER)(self._at_barrier)

    def _at_barrier(self, should_skip: Any, processes: Any = None) -> bool:
        host, asker = self._session.part(Host), frames.caller_of_patch().f_code.co_name
        is_for_all = processes is None or len(processes) == host.count
        if host.has_started and is_for_all and asker == internals.BARRIER:
            self._record()
        return bool(should_skip(processes))

    def _record(self) -> None:
        collectives = self._session.part(Collectives)
        inside = [frame for frame in frames.outwards(sys._getframe()) if frames.module_of(frame).startswith("orbax.")]
        if collectives.is_listening and inside[-1] is not self._call:
            self._call = inside[-1]
            collectives.take_part("checkpoint", f"Orbax's {self._call.f_code.co_qualname.removesuffix('.__init__')}")


def install(session: Session) -> None:
    session.on_private_import(*internals.ORBAX_BARRIERS, session.part(_Orbax).install)
    session.hooks.batches_counted.add(functools.partial(_record_batches, session))


def _record_batches(session: Session, method: str, stack: Stack, count: int | None) -> None:
    """Record how many steps a call of Keras's would take on this host, where that is known."""
    distribution = importlib.import_module("keras.distribution").distribution()
    if session.part(Host).has_started and distribution is not None and frames.is_main_thread():
        session.part(Recorder).add(Collective("step", method, stack, batches=count))
