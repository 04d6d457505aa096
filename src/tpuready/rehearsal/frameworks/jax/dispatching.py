"""Sending a call of a compiled function to the step pipeline if it is a step, and running it if it is a helper."""

from collections.abc import Callable
from typing import Any

from tpuready.records.findings import Stage
from tpuready.records.gaps import GapCode
from tpuready.rehearsal.frameworks.jax import equations, placeholders
from tpuready.rehearsal.frameworks.jax.arguments import Invocation
from tpuready.rehearsal.frameworks.jax.devices import default_device
from tpuready.rehearsal.frameworks.jax.steps import JaxCall
from tpuready.rehearsal.frameworks.jax.traces import Origin, Traces
from tpuready.rehearsal.session import Session
from tpuready.rehearsal.steps.pipeline import Pipeline

_MOST_HELPER_BYTES = 2**31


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
    pipeline, trace = session.part(Pipeline), session.part(Traces).of(call, origin)
    placement = call.placement(trace.inner_shardings, default_device)
    if trace.is_step:
        step = JaxCall(session, call, origin, trace, placement)
        if session.job.shapes:
            step.report_stages(layers)
        return lambda: pipeline.run(step)
    if _result_bytes(call) <= _MOST_HELPER_BYTES:
        return call.run
    pipeline.distrust_numbers()
    session.gap(GapCode.NUMERICS, f"the results of {origin.name} are too large to compute, so they were 0", "skipped")
    return lambda: placeholders.results(call, placement, {})


def _result_bytes(call: Invocation) -> int:
    total = 0
    for aval, sharding in zip(call.traced.jaxpr.out_avals, call.out_shardings, strict=True):
        copies = len(sharding.device_set) if sharding and sharding.is_fully_replicated else 1
        total += equations.size_of(aval) * copies if hasattr(aval, "dtype") else 0
    return total
