"""A traced step as the bytes that a compiler reads, with a table that leads from its operations to the user's lines."""

import threading
import weakref
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax._src import callback, source_info_util
from jax._src.interpreters import mlir
from jax._src.lib import _jax
from jax._src.lib.mlir import ir
from jax._src.lib.mlir.dialects import hlo
from packaging.version import Version

from tpuready.records.compiling import Module
from tpuready.records.observations import Operation
from tpuready.rehearsal import channel
from tpuready.rehearsal.frameworks.jax import equations
from tpuready.rehearsal.patching import around

_FIRST_WITH_SHARDY_INSIDE = "1.17.0"


class Refusal(Exception):
    """JAX has no way to run the step on a TPU."""


@dataclass(frozen=True)
class Program:
    """A lowered step. Its operations are named `op0`, `op1` and so on, so its bytes stay the same when lines move."""

    module: Module
    operations: tuple[Operation, ...]


class _Labels(threading.local):
    def __init__(self) -> None:
        self.given: list[tuple[str, Any, Any]] | None = None
        """While a step is lowered: the kind, scopes and traceback of each operation so far."""
        self.remembered: weakref.WeakKeyDictionary[Any, tuple[Operation, ...]] = weakref.WeakKeyDictionary()
        """JAX lowers a computation once, so a second lowering gives no labels."""


_labels = _Labels()


def install() -> None:
    """Label operations, and lower calls back into Python without the TPU's runtime, which would connect them."""

    @around(mlir, "source_info_to_location")
    def _(locate: Any, context: Any, primitive: Any, name_stack: Any, traceback: Any) -> Any:
        if _labels.given is None:
            return locate(context, primitive, name_stack, traceback)
        label = source_info_util.new_name_stack()
        if traceback is not None:
            label = label.extend(f"op{len(_labels.given)}")
            _labels.given.append((primitive.name if primitive else "", name_stack, traceback))
        return locate(context, primitive, label, None)

    @around(callback, "emit_python_callback")
    def _(emit: Any, context: Any, function: Any, token: Any, operands: Any, *args: Any, **kwargs: Any) -> Any:
        if tuple(context.module_context.platforms) != ("tpu",):
            return emit(context, function, token, operands, *args, **kwargs)
        results = kwargs["result_avals"] if "result_avals" in kwargs else args[1]
        zeros = [mlir.ir_constant(np.zeros(aval.shape, aval.dtype)) for aval in results]
        # The barrier keeps the operands alive, and hides from the compiler that the results are constants.
        return list(hlo.OptimizationBarrierOp([*zeros, *operands]).results)[: len(zeros)], token, None


def lower(traced: Any) -> Program:
    """Lower for a TPU. What JAX would refuse on any machine is raised as it is, and the rest as a `Refusal`."""
    given = _labels.given = []
    try:
        lowered = traced.lower(lowering_platforms=("tpu",))
    except Exception as error:
        _labels.given = None
        try:
            traced.lower()
        except Exception as everywhere:
            if str(everywhere) == str(error):
                raise
        what = "not implemented for a TPU" if isinstance(error, NotImplementedError) else type(error).__name__
        raise Refusal(f"{what}: {error}") from error
    _labels.given = None
    if given:
        _labels.remembered[traced.jaxpr] = _operations(given)
    module = lowered.compiler_ir("stablehlo")
    partitions = ir.IntegerAttr(module.operation.attributes["mhlo.num_partitions"]).value
    code = _serialized(module)
    return Program(
        Module(code, "mlir", 1, partitions, jax.config.jax_use_shardy_partitioner),
        _labels.remembered.get(traced.jaxpr, ()),
    )


def _operations(given: list[tuple[str, Any, Any]]) -> tuple[Operation, ...]:
    labelled: dict[tuple[str, Any, str], list[str]] = {}
    for number, (kind, name_stack, traceback) in enumerate(given):
        location, layer = equations.site(name_stack, traceback)
        if location:
            labelled.setdefault((kind, location, layer), []).append(f"op{number}")
    return tuple(Operation(*place, names=tuple(names)) for place, names in labelled.items())


def _serialized(module: Any) -> bytes:
    code, current = mlir.module_to_bytecode(module), hlo.get_current_version()
    target = min(channel.job.stablehlo or current, current, key=Version)
    try:
        return _portable(code, target)
    except Exception:  # an operation is newer than the target, and the compiler will say so
        return _portable(code, current)


def _portable(code: bytes, version: str) -> bytes:
    return _jax.mlir.serialize_portable_artifact(code, version, Version(version) >= Version(_FIRST_WITH_SHARDY_INSIDE))
