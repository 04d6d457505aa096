"""A traced step as the bytes that a compiler reads, with a table that leads from its operations to the user's lines."""

import threading
import weakref
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from packaging.version import Version

from tpuready.records.compiling import Module
from tpuready.records.observations import Operation
from tpuready.rehearsal.frameworks.jax import internals
from tpuready.rehearsal.frameworks.jax.tracing.sites import Site, Sites
from tpuready.rehearsal.session import Part, Session
from tpuready.rehearsal.steps.call import CannotLower

_FIRST_WITH_SHARDY_INSIDE = "1.17.0"


@dataclass(frozen=True)
class Program:
    """A lowered step. Its operations are named `op0`, `op1` and so on, so its bytes stay the same when lines move."""

    module: Module
    operations: tuple[Operation, ...]


class Lowerer(Part):
    """Lowers steps, and labels their operations while it does."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._thread = threading.local()
        self._tables: weakref.WeakKeyDictionary[Any, tuple[Operation, ...]] = weakref.WeakKeyDictionary()
        """JAX lowers a computation once, so a second lowering gives no labels."""

    def install(self) -> None:
        self._session.patcher.around(*internals.LOCATE)(self._label)
        self._session.patcher.around(*internals.EMIT_CALLBACK)(_callback_without_the_host)

    def lower(self, traced: Any) -> Program:
        """Lower for a TPU. What JAX would refuse on any machine is raised as it is, and the rest as `CannotLower`."""
        try:
            lowered = self._labelled(traced)
        except Exception as error:
            try:
                traced.lower()
            except Exception as everywhere:
                if str(everywhere) == str(error):
                    raise
            what = "not implemented for a TPU" if isinstance(error, NotImplementedError) else type(error).__name__
            raise CannotLower(f"{what}: {error}") from error
        code = lowered.compiler_ir("stablehlo")
        partitions = internals.IntegerAttr(code.operation.attributes["mhlo.num_partitions"]).value
        serialized = _serialized(code, self._session.job.stablehlo)
        module = Module(serialized, "mlir", 1, partitions, jax.config.jax_use_shardy_partitioner)
        return Program(module, self._tables.get(traced.jaxpr, ()))

    def _labelled(self, traced: Any) -> Any:
        seen: list[tuple[str, Site]] = []
        self._thread.seen = seen
        try:
            lowered = traced.lower(lowering_platforms=("tpu",))
        finally:
            self._thread.seen = None
        labels: dict[tuple[str, Site], list[str]] = {}
        for number, operation in enumerate(seen):
            labels.setdefault(operation, []).append(f"op{number}")
        if labels:
            table = (Operation(kind, *site, names=tuple(names)) for (kind, site), names in labels.items() if site[0])
            self._tables[traced.jaxpr] = tuple(table)
        return lowered

    def _label(self, locate: Any, context: Any, primitive: Any, name_stack: Any, traceback: Any) -> Any:
        """Give an operation a label in place of its file and line."""
        if (seen := getattr(self._thread, "seen", None)) is None:
            return locate(context, primitive, name_stack, traceback)
        label = internals.new_name_stack()
        if traceback is not None:
            label = label.extend(f"op{len(seen)}")
            seen.append((primitive.name if primitive else "", self._session.part(Sites).at(name_stack, traceback)))
        return locate(context, primitive, label, None)


def _callback_without_the_host(
    emit: Any, context: Any, function: Any, token: Any, operands: Any, *args: Any, **kwargs: Any
) -> Any:
    """Lower a call back into Python without the TPU's runtime, which would connect it."""
    if tuple(context.module_context.platforms) != ("tpu",):
        return emit(context, function, token, operands, *args, **kwargs)
    results = kwargs["result_avals"] if "result_avals" in kwargs else args[1]
    zeros = [internals.ir_constant(np.zeros(aval.shape, aval.dtype)) for aval in results]
    # The barrier keeps the operands alive, and hides from the compiler that the results are constants.
    return list(internals.OptimizationBarrierOp([*zeros, *operands]).results)[: len(zeros)], token, None


def _serialized(module: Any, newest: str | None) -> bytes:
    code, current = internals.module_to_bytecode(module), internals.stablehlo_version()
    try:
        return _portable(code, min(newest or current, current, key=Version))
    except Exception:  # an operation is newer than the compiler, which will say so
        return _portable(code, current)


def _portable(code: bytes, version: str) -> bytes:
    return internals.serialize_portable_artifact(code, version, Version(version) >= Version(_FIRST_WITH_SHARDY_INSIDE))
