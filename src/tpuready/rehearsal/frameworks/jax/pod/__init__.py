"""One host of a pod.

The process has a CPU device for every core of the pod, and JAX takes them all for its own. The program sees only its
host's, and what the other hosts would bring is filled in with copies of this host's share.
"""

from tpuready.rehearsal.frameworks.jax.pod import arrays, computations, libraries, mapping, multihost
from tpuready.rehearsal.frameworks.jax.pod.host import Host
from tpuready.rehearsal.hosts.recorder import Recorder
from tpuready.rehearsal.session import Session


def install(session: Session) -> None:
    """Patch JAX as it is imported. Nothing changes for the program until its back end starts on the cores."""
    session.part(Recorder).install()
    session.part(Host).install()
    for module in (arrays, multihost, mapping, libraries):
        module.install(session)


def start(session: Session) -> None:
    """Make the process one host of the pod."""
    session.part(Host).start()
    arrays.watch_reads(session)
    computations.install(session)
    session.hooks.program_ended.add(lambda: session.emit(session.part(Recorder).collective_trace()))
