"""The adapters of the frameworks. Each package has a `register`, which imports no framework."""

import gc

from tpuready.rehearsal.frameworks import jax, keras, tensorflow, trainer
from tpuready.rehearsal.session import Session

_FRAMEWORKS = (jax, tensorflow, keras, trainer)


def register(session: Session) -> None:
    """Arrange for each framework to be patched when the program imports it."""
    for framework in _FRAMEWORKS:
        framework.register(session)
    for package in (*session.frameworks, "keras"):
        session.on_import(package, lambda module: gc.freeze())  # the collector need never visit its objects
