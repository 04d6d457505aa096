"""Training steps in which each core runs a copy of the program, as under `pmap` and `shard_map`.

Nothing joins those copies unless the program does, so they may share a random key or never share a gradient.
"""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from tpuready.records.observations import SameRandomness, StepInfo, Unsynchronized
from tpuready.rehearsal.frameworks.jax import internals
from tpuready.rehearsal.frameworks.jax.tracing import equations
from tpuready.rehearsal.frameworks.jax.tracing.arguments import Invocation
from tpuready.rehearsal.frameworks.jax.tracing.equations import Equation
from tpuready.rehearsal.frameworks.jax.tracing.sites import Sites
from tpuready.rehearsal.frameworks.jax.tracing.traces import Trace, Variant

_KEEP_COPIES = {"random_wrap", "convert_element_type", "sharding_constraint", "reshard"}
_MOST_COMPARED = 64
"""Larger inputs are no keys, and are taken to differ between the cores."""


def observe(
    sites: Sites, call: Invocation, trace: Trace, variant: Variant, step: StepInfo
) -> Iterator[SameRandomness | Unsynchronized]:
    """Yield what the copies of a training step wrongly have in common, or wrongly do not."""
    jaxpr, every, batch, state = trace.jaxpr, trace.equations, variant.batch, variant.carried.values()
    if not step.trains or step.cores == 1 or not any(each.kind == "shard_map" for each in every):
        return
    rows = next((each.shape[0] for each in step.inputs if each.shape), None)
    pairs = zip(call.own(jaxpr.invars), call.leaves, call.avals, strict=True)
    shared = (var for var, leaf, aval in pairs if aval.size <= _MOST_COMPARED and _repeats(leaf, step.cores))
    for draw in _shared_draws(jaxpr, set(), {*jaxpr.invars, *jaxpr.constvars} - {*shared}, None):
        if draw.results[0].shape[:1] == (rows,):  # one draw for the whole batch may well be meant for all
            yield SameRandomness(step, sites.operation(draw))
            break
    weights = max((at for at in state if at not in batch.positions), key=lambda at: call.avals[at].size, default=None)
    if batch.mapped and weights is not None and not any(each.kind in equations.COLLECTIVES for each in every):
        is_shared_out = not all(_repeats(call.leaves[at], step.cores) for at in batch.positions)
        # A function that only returns its gradients leaves their combining to the caller.
        last = max(at for at, each in enumerate(every) if equations.is_gradient(each))
        updates = (each.results[0].shape for each in every[last:] if each.kind in ("add", "sub"))
        if is_shared_out and call.avals[weights].shape[1:] in updates and _repeats(call.leaves[weights], step.cores):
            yield Unsynchronized(step, sites.of(every[last])[0])


def _repeats(leaf: Any, cores: int) -> bool:
    """Say whether an array holds the same for each core along its first axis."""
    is_key = hasattr(leaf, "dtype") and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
    values = np.asarray(jax.random.key_data(leaf) if is_key else leaf)
    return values.shape[:1] == (cores,) and bool((values == values[0]).all())


def _shared_draws(jaxpr: Any, varying: set[Any], unequal: set[Any], outer: Equation | None) -> Iterator[Equation]:
    """Yield the draws from a key that is alike on all cores.

    `varying` values differ between the cores. `unequal` ones will, if a `shard_map` splits them.
    """
    for eqn in jaxpr.eqns:
        equation, called = Equation(eqn, outer), equations.inner(eqn)
        variables = [atom if isinstance(atom, internals.Var) else None for atom in eqn.invars]
        varies, differs = [each in varying for each in variables], [each in unequal for each in variables]
        if equation.kind == "shard_map":
            varies = [own and any(spec) for own, spec in zip(differs, eqn.params["in_specs"], strict=True)]
        if equation.kind == "random_bits" and not any(varies) and _is_on_each_core(outer):
            yield equation
        # A loop's later turns may vary where its first does not, so only plain calls are entered.
        if equation.kind != "scan" and len(called) == 1 and len(called[0].invars) == len(variables):
            inside = (
                {var for var, flag in zip(called[0].invars, flags, strict=True) if flag} for flags in (varies, differs)
            )
            yield from _shared_draws(called[0], next(inside), next(inside), equation)
        parts = (each.kind for inner in called for each in equations.walk(inner))
        if any(varies) or equation.kind == "axis_index" or "axis_index" in parts:
            varying.update(eqn.outvars)
        if any(differs) or equation.kind not in _KEEP_COPIES:
            unequal.update(eqn.outvars)


def _is_on_each_core(outer: Equation | None) -> bool:
    return outer is not None and (outer.kind == "shard_map" or _is_on_each_core(outer.outer))
