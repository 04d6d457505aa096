"""A compiled function at run time: watched if it is a step, and executed where that is cheap."""

import time
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import jax

from tpuready.records.findings import Stage, TensorInfo
from tpuready.records.observations import NonFinite, Stages
from tpuready.rehearsal import channel, frames, loops, variety
from tpuready.rehearsal.frameworks.jax import equations, feeds, numerics, placeholders, plans
from tpuready.rehearsal.frameworks.jax.arguments import Invocation
from tpuready.rehearsal.frameworks.jax.plans import Origin, Plan, Trace
from tpuready.rehearsal.frameworks.keras import calls

_MOST_HELPER_BYTES = 2**31

_traces: dict[int, Trace] = {}
_runs: dict[Hashable, variety.Runs] = {}
_staged: set[Hashable] = set()
_latest: dict[int, dict[int, Any]] = {}
"""The results of each plan's latest run, other than its state."""


class Visit:
    """One call. `begin` says whether to run it, and then either `finish` or `skip` follows."""

    def __init__(self, call: Invocation, origin: Origin, layers: list[Stage]) -> None:
        self._call = call
        self._origin = origin
        self._layers = layers
        self._plan: Plan | None = None
        self._finite_before: set[int] = set()
        self._bad_input: str | None = None
        self._started = 0.0

    def begin(self) -> bool:
        call, origin = self._call, self._origin
        if (trace := _traces.get(id(call.traced.jaxpr))) is None:
            trace = _traces[id(call.traced.jaxpr)] = Trace.of(call, origin)
        self._placement = call.placement(trace.inner_shardings)
        if not trace.is_step:
            return self._helper_fits()
        plan = self._plan = self._plan_for(trace)
        info = self._info = replace(plan.info, stack=frames.stack())
        keras = calls.current() if origin.by_keras else None
        self._model = keras.model if keras else None
        loops.stepped(novel=variety.count(info, tuple(each.shape for each in info.inputs), plan.model, id(trace)))
        if plan.runs is None:
            plans.prepare(call, trace, plan, self._placement)

        batch = [call.leaves[at] for at in plan.batch.positions]
        # Outside Keras, and with weights, a label of -1 is the usual way to leave out a row.
        for found in plan.uses.out_of_range(info, call.leaves, negatives_too=origin.by_keras and len(batch) <= 2):
            channel.emit_once(found)
        self._bad_input = numerics.first_non_finite((f"input {at}", leaf) for at, leaf in enumerate(batch, 1))
        if not plan.runs:
            numerics.doubt()
            numerics.report(NonFinite(info, (), self._bad_input))
            return False
        self._runs = _runs.setdefault((info.name, info.stack, plan.model), variety.Runs())
        if not self._runs.is_due(batch) and id(plan) in _latest:
            return False
        if numerics.is_watching():
            self._finite_before = {at for at in plan.carried.values() if numerics.is_finite(call.leaves[at])}
        self._started = time.monotonic()
        return True

    def finish(self, results: Any) -> None:
        if (plan := self._plan) is None:
            return
        flat, info = jax.tree.leaves(results), self._info
        # The first run also compiles for the CPU, which says nothing of what another would cost.
        self._runs.add(time.monotonic() - self._started if id(plan) in _latest else 0.0)
        state = plan.carried if info.trains else {}
        _latest[id(plan)] = {at: value for at, value in enumerate(flat) if at not in state}
        output = variable = None
        if numerics.is_watching():
            # What held Inf before the step, such as the best loss so far, may do so after it.
            due = [at for at in range(len(flat)) if at not in plan.carried or plan.carried[at] in self._finite_before]
            names = numerics.result_names(results)
            output = numerics.first_non_finite(((names[at], flat[at]) for at in due if at not in state), False)
            spoiled = next((state[at] for at in due if at in state and not numerics.is_finite(flat[at])), None)
            variable = None if spoiled is None else self._name_of(spoiled)
        numerics.report(NonFinite(info, (), self._bad_input, output, variable))

    def skip(self) -> Any:
        """Return results without a run: the state as it came, and else the latest results or zeros."""
        call, plan = self._call, self._plan
        if plan is None:
            return placeholders.results(call, self._placement, {})
        given = {id(leaf) for leaf in call.leaves}
        known = {at: call.leaves[source] for at, source in plan.carried.items() if source not in plan.batch.positions}
        for at, value in _latest.get(id(plan), {}).items():
            if id(value) not in given and not value.is_deleted():
                known[at] = value
        first = plan.batch.positions[0] if plan.batch.positions else None
        rows, like = (None, None) if first is None else (call.avals[first].shape[0], call.shardings[first])
        return placeholders.results(call, self._placement, known, rows, like)

    def _plan_for(self, trace: Trace) -> Plan:
        call, origin = self._call, self._origin
        key = (frozenset(self._placement.device_set), call.local_shapes)
        if key not in trace.plans:
            plan = trace.plans[key] = plans.describe(call, trace, origin, len(key[0]))
            if channel.job.shapes and (plan.info.name, plan.info.stack) not in _staged:
                _staged.add((plan.info.name, plan.info.stack))
                self._report_stages(plan)
        return trace.plans[key]

    def _helper_fits(self) -> bool:
        call = self._call
        sizes = [
            equations.size_of(aval) * (len(sharding.device_set) if sharding and sharding.is_fully_replicated else 1)
            for aval, sharding in zip(call.traced.jaxpr.out_avals, call.out_shardings, strict=True)
            if hasattr(aval, "dtype")
        ]
        if sum(sizes) <= _MOST_HELPER_BYTES:
            return True
        numerics.doubt()
        channel.gap(
            "numerics", f"the results of {self._origin.name} are too large to compute, so they were 0", "skipped"
        )
        return False

    def _name_of(self, position: int) -> str:
        if self._model is not None:
            model = self._model
            slots = model.optimizer.variables if model.optimizer else ()
            variables = [*model.trainable_variables, *model.non_trainable_variables, *slots, *model.metrics_variables]
            if position < len(variables):
                return variables[position].path
        names = self._call.own(self._call.traced.jaxpr.jaxpr.debug_info.arg_names or ())
        return names[position] if len(names) == len(self._call.leaves) else f"at input {position + 1}"

    def _report_stages(self, plan: Plan) -> None:
        call, info = self._call, plan.info
        whole = tuple(TensorInfo(call.avals[at].shape, call.avals[at].dtype.name) for at in plan.batch.positions)
        rows, share = plan.batch.rows(call), next((each.shape[0] for each in info.inputs if each.shape), None)

        def on_one_core(tensor: TensorInfo) -> TensorInfo:
            shared = tensor.shape and tensor.shape[0] == rows and not plan.batch.mapped
            return replace(tensor, shape=(share, *tensor.shape[1:])) if tensor.shape and shared else tensor

        path = [
            *(feeds.stages_of(info.feed) or [Stage("", "global batch", whole)]),
            Stage("", "per-core batch", info.inputs),
            *(replace(stage, tensors=tuple(map(on_one_core, stage.tensors))) for stage in self._layers),
        ]
        channel.emit_once(Stages(tuple(replace(stage, step=info.name) for stage in path)))
