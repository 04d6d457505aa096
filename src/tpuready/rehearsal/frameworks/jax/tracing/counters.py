"""The counters in a training step's state, such as `state.step`, which go on where the step is not run."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from tpuready.rehearsal.frameworks.jax import internals
from tpuready.rehearsal.frameworks.jax.tracing import equations
from tpuready.rehearsal.frameworks.jax.tracing.arguments import Invocation
from tpuready.rehearsal.frameworks.jax.tracing.traces import Trace
from tpuready.rehearsal.session import Part, Session

# Besides the sum: changes of type and layout, and the way in which Optax avoids an overflow.
_KEEP_THE_COUNT = {"convert_element_type", "squeeze", "reshape", "broadcast_in_dim", "pvary", "lt", "select_n"}


@dataclass(frozen=True)
class Counter:
    argument: int
    result: int
    stride: int


class Counters(Part):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._found: dict[Trace, list[Counter]] = {}

    def of(self, call: Invocation, trace: Trace) -> list[Counter]:
        if trace not in self._found:
            self._found[trace] = self._find(call, trace.jaxpr)
        return self._found[trace]

    def _find(self, call: Invocation, jaxpr: Any) -> list[Counter]:
        candidates = [at for at, var in enumerate(jaxpr.outvars) if _may_count(var.aval)]
        # One pass over the whole step leaves little for the pass that each candidate needs.
        small, _ = internals.dce_jaxpr(jaxpr, [at in candidates for at in range(len(jaxpr.outvars))], instantiate=True)
        found = []
        for result in candidates:
            own, used = internals.dce_jaxpr(small, [at == result for at in candidates])
            arguments = [at for at, is_used in enumerate(call.own(used)) if is_used]
            if len(arguments) == sum(used) == 1 and (stride := _stride(own)):
                found.append(Counter(arguments[0], result, stride))
        return found


def _may_count(aval: Any) -> bool:
    """Under `pmap`, a counter has one entry for each core."""
    is_whole = isinstance(aval, internals.ShapedArray) and jax.dtypes.issubdtype(aval.dtype, np.integer)
    return is_whole and aval.shape in ((), (jax.device_count(),), (jax.local_device_count(),))


def _stride(jaxpr: Any) -> int | None:
    """Return the constant that a computation adds to its input, if it does nothing else."""
    work = [each for each in equations.walk(jaxpr) if not equations.inner(each.eqn) or each.kind in ("while", "cond")]
    work = [each for each in work if each.kind not in _KEEP_THE_COUNT]
    if len(work) != 1 or work[0].kind != "add":
        return None
    constants = [int(atom.val) for atom in work[0].eqn.invars if isinstance(atom, internals.Literal)]
    return constants[0] * work[0].repeats if len(constants) == 1 and constants[0] > 0 else None
