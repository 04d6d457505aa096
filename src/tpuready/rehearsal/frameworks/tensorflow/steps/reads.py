"""Noticing when the program waits for a value, as `.numpy()`, `float` and `print` do."""

from typing import Any

from tpuready.rehearsal.frameworks.callers import Callers
from tpuready.rehearsal.frameworks.tensorflow import internals
from tpuready.rehearsal.session import Session


def install(session: Session) -> None:
    """Watch the conversions of scalars. Larger tensors are mostly the batches, which are on the host anyway."""
    callers = session.part(Callers)

    @session.patcher.around(*internals.TO_NUMPY, optional=True)
    def _(convert: Any, tensor: Any) -> Any:
        if tensor.dtype.is_floating and not tensor.shape.rank:
            callers.waited()
        return convert(tensor)
