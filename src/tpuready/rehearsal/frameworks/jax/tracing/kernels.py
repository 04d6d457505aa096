"""Running Pallas kernels on the CPU, in JAX's interpret mode. What is lowered for the TPU stays the real kernel."""

import math
from types import ModuleType
from typing import Any

from tpuready.rehearsal.failures import Unavailable
from tpuready.rehearsal.frameworks.jax import internals
from tpuready.rehearsal.session import Session

_MOST_BLOCKS = 10_000
_MOST_BYTES = 2**26


def install(session: Session) -> None:
    """Give kernels a rule for the CPU."""
    session.on_private_import(*internals.PALLAS, _add_rule)


def _add_rule(pallas: ModuleType) -> None:
    lower = getattr(pallas, internals.LOWER_KERNEL)

    def interpreted(context: Any, *operands: Any, interpret: Any, **parameters: Any) -> Any:
        try:
            return lower(context, *operands, interpret=interpret or True, **parameters)
        except Exception as error:
            if interpret:
                raise
            raise Unavailable("a TPU kernel cannot run on this CPU; call it under jax.jit to check it") from error

    internals.register_lowering(pallas.pallas_call_p, interpreted, platform="cpu")


def is_cheap(eqn: Any) -> bool:
    """Say whether an operation is a Pallas kernel of few blocks and small arrays."""
    if eqn.primitive.name != "pallas_call":
        return False
    grid = eqn.params["grid_mapping"].grid
    size = sum(each.aval.size * each.aval.dtype.itemsize for each in (*eqn.invars, *eqn.outvars))
    return all(isinstance(each, int) for each in grid) and math.prod(grid) <= _MOST_BLOCKS and size <= _MOST_BYTES


def runs_here(traced: Any) -> bool:
    """Say whether the interpreter knows everything in a step's kernels."""
    try:
        traced.lower()
    except Exception:
        return False
    return True
