"""Tracing a step again for another batch size, after the program is over."""

import contextlib
from dataclasses import dataclass
from typing import Any

import jax

from tpuready.records.compiling import Module
from tpuready.rehearsal.frameworks.jax import internals
from tpuready.rehearsal.frameworks.jax.tracing.arguments import Batch, Invocation
from tpuready.rehearsal.frameworks.jax.tracing.lowering import Lowerer


@dataclass(frozen=True)
class _Slot:
    position: int


class Resizer:
    """Holds no arrays, but their types and the meshes that were in force at the call."""

    def __init__(self, lowerer: Lowerer, call: Invocation, batch: Batch, cores: int) -> None:
        self._lowerer = lowerer
        self._function, self._avals, self._shardings = call.function, call.avals, call.shardings
        self._batch = batch
        self._cores = cores
        self._mesh, self._legacy_mesh = internals.meshes_in_force()
        slots = {id(leaf): _Slot(at) for at, leaf in enumerate(call.leaves) if hasattr(leaf, "shape")}
        self._arguments = jax.tree.map(lambda leaf: slots.get(id(leaf), leaf), (call.args, call.kwargs))

    def __call__(self, rows: int) -> Module:
        with contextlib.ExitStack() as stack:
            if not self._mesh.empty:
                stack.enter_context(jax.set_mesh(self._mesh))
            if not self._legacy_mesh.empty:
                stack.enter_context(self._legacy_mesh)
            args, kwargs = jax.tree.map(lambda leaf: self._abstract(leaf, rows), self._arguments)
            return self._lowerer.lower(self._function.trace(*args, **kwargs)).module

    def _abstract(self, leaf: Any, rows: int) -> Any:
        if not isinstance(leaf, _Slot):
            return leaf
        aval, batch = self._avals[leaf.position], self._batch
        shape = list(aval.shape)
        if leaf.position in batch.positions:
            shape[batch.axis] = rows if batch.mapped else rows * self._cores
        return jax.ShapeDtypeStruct(
            shape, aval.dtype, sharding=self._shardings[leaf.position], weak_type=aval.weak_type
        )
