"""Sending a call of a compiled function to the step pipeline if it is a step, and running it if it is a helper."""

from collections.abc import Callable
from typing import Any

import jax

from tpuready.records.tensors import Stage
from tpuready.rehearsal.frameworks.jax.arguments import Invocation
from tpuready.rehearsal.frameworks.jax.counters import Counters
from tpuready.rehearsal.frameworks.jax.devices import default_device
from tpuready.rehearsal.frameworks.jax.hollow import Hollow
from tpuready.rehearsal.frameworks.jax.steps import JaxCall
from tpuready.rehearsal.frameworks.jax.traces import Origin, Traces
from tpuready.rehearsal.hollow.weights import Weights
from tpuready.rehearsal.session import Session
from tpuready.rehearsal.steps.call import CannotRun
from tpuready.rehearsal.steps.cost import Cost
from tpuready.rehearsal.steps.pipeline import Pipeline


def dispatch(session: Session, call: Invocation, origin: Origin, layers: list[Stage]) -> Any:
    """Return the call's results."""
    try:
        run = _way_to_run(session, call, origin, layers)
    except Exception as error:
        call.traced.lower()  # if JAX refuses the call too, its error is the program's
        session.report_own_failure(error)
        run = call.run
    return run()


def _way_to_run(session: Session, call: Invocation, origin: Origin, layers: list[Stage]) -> Callable[[], Any]:
    hollow, trace = session.part(Hollow), session.part(Traces).of(call, origin)
    if not trace.is_step:
        return call.run
    placement = call.placement(trace.inner_shardings, default_device)
    kind = _HollowCall if hollow.is_among([*call.leaves, *call.closed_over]) else JaxCall
    step = kind(session, call, origin, trace, placement)
    if session.job.shapes:
        step.report_stages(layers)

    counters = session.part(Counters)
    counts = counters.read(call, trace) if trace.trains and not origin.by_keras else {}

    def run() -> Any:
        with hollow.in_a_step():
            return counters.advanced(session.part(Pipeline).run(step), counts)

    return run


class _HollowCall(JaxCall):
    """A step on weights that exist as shapes only."""

    def cost(self) -> Cost:
        raise CannotRun(f"{self.info.name} is too large to run on this CPU")

    def placeholder(self) -> Any:
        self._session.part(Weights).hollow_out()
        return jax.tree.map(self._session.part(Hollow).in_place_of, super().placeholder())
