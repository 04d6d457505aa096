"""The size of an update under `pmap` and `shard_map`, where the program itself combines the cores' gradients.

A loss that is a mean over a core's rows calls for a mean over the cores. The step is run again as if the cores counted
as one: each sum over them becomes a mean, and each division by their number goes. A right step then does the same.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tpuready.records.numbers import SummedMeans
from tpuready.rehearsal.frameworks.jax.numerics import replay
from tpuready.rehearsal.frameworks.jax.numerics.replay import Edit, Replay
from tpuready.rehearsal.frameworks.jax.numerics.subject import Subject
from tpuready.rehearsal.frameworks.jax.tracing import dataflow
from tpuready.rehearsal.frameworks.jax.tracing.dataflow import Node
from tpuready.rehearsal.frameworks.jax.tracing.sites import Sites

_SUMS = ("psum", "psum_invariant", "reduce_scatter")


class Scale:
    """Measures the first run of one step, if it adds up the gradients of a mean."""

    def __init__(self, sites: Sites, step: Subject) -> None:
        self._sites, self._flow = sites, step.trace.dataflow
        flow, self._axes = self._flow, _batch_axes(step)
        self._cores = math.prod(self._axes.values())
        self._read = dataflow.upstream(flow.outputs[result] for result in step.weights)
        self._sums = [node for node in flow.of_kind(*_SUMS) if node in self._read and self._summed(node) > 1]
        plain = [node for node in self._sums if not self._is_averaged(node)]
        self._suspects = [node for node in plain if node in flow.after_gradients]
        # Cores that add up parts of an activation share a model, and not a batch.
        shares_model = any(node.shape and node not in flow.after_gradients for node in plain)
        self._seeds = self._seed_of_the_gradient() if self._suspects and not shares_model else set()
        self._means = [node for node in flow.nodes if node in self._seeds and self._is_mean(node, step.rows)]
        self.is_over = not self._means

    def measure(self, step: Subject, inputs: Sequence[Any], results: Sequence[Any]) -> SummedMeans:
        self.is_over = True
        edits = {node.path: _times(1 / self._summed(node)) for node in self._sums}
        edits |= {node.path: _times(self._cores) for node in self._divisions()}
        averaged = Replay(step.call, step.trace, edits, step.updated)(inputs)

        def ratio(pairs: dict[int, int]) -> float:
            real, wanted = (_distance(inputs, each, pairs) for each in (results, averaged))
            return real / wanted if wanted and math.isfinite(real + wanted) else 0

        slots = [ratio({new: at}) for new, at in step.updated.items() if new not in step.weights]
        nearest = min(slots, key=lambda each: abs(each - self._cores), default=0)
        summed, mean = self._suspects[-1], self._means[0]
        assert summed.equation and mean.equation
        places = self._sites.of(summed.equation)[0], self._sites.of(mean.equation)[0]
        return SummedMeans(step.info, self._cores, ratio(step.weights), nearest, *places, summed.is_gradient)

    def _summed(self, node: Node) -> int:
        """Count the cores with different rows that a sum is over."""
        params = node.eqn.params
        axes = params["axes"] if "axes" in params else params["axis_name"]
        if params.get("axis_index_groups") or not all(replay.is_real(var.aval) for var in node.eqn.outvars):
            return 1
        return math.prod(self._axes.get(axis, 1) for axis in axes)

    def _is_averaged(self, total: Node) -> bool:
        users = list(_users(total))
        return bool(users) and all(node.kind == "div" and self._divides_by_cores(node) for node in users)

    def _seed_of_the_gradient(self) -> set[Node]:
        """Return the first operations of the backward pass, which hold only the constant factors of the loss."""
        return {node for node in self._read - dataflow.downstream(self._flow.inputs) if node.is_gradient}

    def _is_mean(self, node: Node, rows: int | None) -> bool:
        """Say whether an operation is the gradient of a mean over the rows: a division, spread over what it counts."""
        count = node.operands[1].number if node.kind == "div" else None
        for spread in _spreads(node) if count else ():
            # A sum over the global batch can have a mean's divisor by chance, unless one call made both.
            is_of_all = math.prod(spread.shape) == count and self._is_one_call(node, spread)
            if spread.shape[:1] == (rows,) and (is_of_all or count == rows != self._cores):
                return True
        return False

    def _is_one_call(self, *nodes: Node) -> bool:
        places = [self._sites.of(node.equation)[0] for node in nodes if node.equation]
        return len({place and (place, place.column, place.end_column) for place in places}) == 1

    def _divides_by_cores(self, node: Node, or_a_multiple: bool = True) -> bool:
        if node.kind == "div":
            divisors = [node.operands[1].number]
        else:
            divisors = [1 / factor for factor in (each.number for each in node.operands) if factor]
        times = [divisor / self._cores for divisor in divisors if divisor and math.isfinite(divisor)]
        return any(math.isclose(each, max(1, round(each)) if or_a_multiple else 1, rel_tol=1e-4) for each in times)

    def _divisions(self) -> Iterator[Node]:
        """Yield the divisions by the number of cores. One by the same number inside the model is left alone."""
        flow, sums = self._flow, set(self._sums)
        for node in flow.of_kind("div", "mul"):
            if node not in self._read or node in self._means or not replay.is_real(node.eqn.outvars[0].aval):
                continue
            is_beside_a_sum = node.operands[0].source in sums or (node.is_gradient and sums & {*_users(node)})
            if is_beside_a_sum or node in self._seeds or node not in flow.before_gradients:
                # A learning rate of 0.001 is no division by 8 times 125.
                may_be_multiple = node in self._seeds or (node.kind == "div" and node in flow.after_gradients)
                if self._divides_by_cores(node, may_be_multiple or bool(is_beside_a_sum and node.kind == "div")):
                    yield node


def _batch_axes(step: Subject) -> dict[Any, int]:
    """Return the size of each axis of the mesh along which a `shard_map` shares out the rows."""
    rows = step.variant.batch.rows(step.call)
    shapes = {step.call.avals[at].shape for at in step.variant.batch.positions}
    for eqn in (each.eqn for each in step.trace.equations if each.kind == "shard_map"):
        for atom, spec in zip(eqn.invars, eqn.params["in_specs"], strict=True):
            if rows and atom.aval.shape in shapes and len(spec) and spec[0]:
                names = spec[0] if isinstance(spec[0], tuple) else (spec[0],)
                return {name: eqn.params["mesh"].shape[name] for name in names}
    return {}


def _users(node: Node) -> Iterator[Node]:
    for user in node.users:
        yield from _users(user) if user.kind in dataflow.KEEP_VALUES else (user,)


def _spreads(node: Node) -> Iterator[Node]:
    for user in node.users:
        if user.kind in dataflow.KEEP_VALUES:
            yield from (user, *_spreads(user))


def _times(factor: float) -> Edit:
    return Edit(results=lambda x: x * factor)


def _distance(inputs: Sequence[Any], results: replay.Results, pairs: dict[int, int]) -> float:
    changes = (replay.values(results[new]) - replay.values(inputs[at]) for new, at in pairs.items())
    return math.hypot(*(float(np.linalg.norm(change.ravel())) for change in changes))
