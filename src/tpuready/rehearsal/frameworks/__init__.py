"""The adapters of the frameworks. Each package has a `register`, which imports no framework."""

from tpuready.rehearsal.frameworks import jax, keras, tensorflow
from tpuready.rehearsal.session import Session

_FRAMEWORKS = (jax, tensorflow, keras)


def register(session: Session) -> None:
    """Arrange for each framework to be patched when the program imports it."""
    for framework in _FRAMEWORKS:
        framework.register(session)
