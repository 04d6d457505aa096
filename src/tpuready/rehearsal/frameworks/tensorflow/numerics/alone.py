"""Running a step on one core as if the others did the same, with fixed noise, and putting its variables back."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tpuready.rehearsal.frameworks.tensorflow.numerics import execution
from tpuready.rehearsal.frameworks.tensorflow.tracing import graphs, variables
from tpuready.rehearsal.frameworks.tensorflow.tracing.traces import Trace

_UNIFORM = {"RandomUniform", "StatelessRandomUniform", "StatelessRandomUniformV2"}
_NORMAL = {"RandomStandardNormal", "StatelessRandomNormal", "StatelessRandomNormalV2", "TruncatedNormal"}


def run(
    trace: Trace,
    inputs: Sequence[Any],
    captures: Sequence[Any],
    rows: int,
    edit: Callable[[graphs.Function, Any], None],
) -> list[Any]:
    """Return the step's outputs, and then what it made of each variable that it writes.

    `edit` gets every node but those of noise and of sums across cores, and must deal with the optimizers' taps.
    """

    def alike(key: object, core: int, value: Any, combine: execution.Combine) -> Any:
        return combine([value] * trace.cores)[0]

    def edit_all(function: graphs.Function, node: Any) -> None:
        if node.op in ("CrossReplicaSum", "AllToAll"):
            function.python_instead(node, execution.cross_core(node, trace.cores, alike))
        elif node.op in _UNIFORM | _NORMAL:
            dtype = function.operation(node).outputs[0].dtype.as_numpy_dtype
            uniform = node.op in _UNIFORM
            function.python_instead(node, lambda shape, *_: _noise(shape, rows, uniform).astype(dtype))
        else:
            edit(function, node)

    written = [(captures[at], variable) for at, variable in variables.written(trace).items()]
    before = [variables.read(*each) for each in written]
    try:
        outputs = graphs.Rewritten(trace, edit_all)([tf.constant(0), *inputs, *captures])
        return [*outputs, *(variables.read(*each) for each in written)]
    finally:
        for (handle, _), value in zip(written, before, strict=True):
            tf.raw_ops.AssignVariableOp(resource=handle, value=value)


def _noise(shape: Any, rows: int, uniform: bool) -> Any:
    """Return the same random numbers for every repeat of the shard."""
    random, block = np.random.default_rng(0), (rows, *shape[1:]) if len(shape) else ()
    return np.resize(random.random(block) if uniform else random.standard_normal(block), shape)
