"""Looking at the values that go into a step and come out of it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from tpuready.records.observations import KernelFailed, Operation, OutOfRange, SameRandomness, StepInfo
from tpuready.rehearsal import tensors
from tpuready.rehearsal.frameworks.tensorflow.numerics.execution import Cores
from tpuready.rehearsal.frameworks.tensorflow.tracing import sites
from tpuready.rehearsal.frameworks.tensorflow.tracing.traces import Trace

_KEEP_VALUES = {"Cast", "Reshape", "Squeeze", "Identity", "ExpandDims", "EnsureShape", "StopGradient"}
_NODE = re.compile(r"\bnode `([^`]+)`|\{\{node ([^}]+)\}\}|\bat node (\S+)")
_BAD_LABEL = re.compile(r"label value of (-?\d+) which is outside the valid range of \[0, (\d+)\)")
_BAD_ID = re.compile(r"indices(?:\[[\d,]*\])? = (-?\d+) is not in \[0, (\d+)\)")


def failing_operation(message: str, trace: Trace) -> Operation | None:
    """Return the operation that an error of TensorFlow's names, the innermost with a line if it names several."""
    found = [(name, trace.index[name]) for name in map("".join, _NODE.findall(message))]
    if not found:
        return None
    name, site = next((pair for pair in found if pair[1].location), found[0])
    kind = next((op.type for op in trace.operations() if f"/{name}".endswith(f"/{op.name}")), "")
    return Operation(kind, site.location, site.layer)


def labelled_inputs(trace: Trace) -> list[tuple[int, Any]]:
    """Return each input that is used as sparse labels unchanged, with the loss that uses it."""
    found = []
    for op in trace.graph.get_operations():
        if op.type == "SparseSoftmaxCrossEntropyWithLogits" and op.inputs[0].shape.rank and op.inputs[0].shape[-1]:
            labels = op.inputs[1]
            while labels.op.type in _KEEP_VALUES:
                labels = labels.op.inputs[0]
            found += [(at, op) for at, tensor in enumerate(trace.graph.inputs) if tensor is labels]
    return found


def bad_labels(
    step: StepInfo, labelled: Iterable[tuple[int, Any]], batch: Sequence[Sequence[Any]]
) -> Iterator[OutOfRange]:
    """Yield the labels that a loss has no class for, without running the step."""
    for at, op in labelled:
        labels = np.concatenate([core[at - 1].numpy().ravel() for core in batch])  # input 0 is the core's number
        if labels.size and tensors.is_finite(labels):
            low, high, classes = int(labels.min()), int(labels.max()), op.inputs[0].shape[-1]
            if low < 0 or high >= classes:
                yield OutOfRange(step, "label", low, high, classes, sites.of(op).location)


def failure(step: StepInfo, rows: tuple[int, ...], error: Exception, trace: Trace) -> OutOfRange | KernelFailed:
    """Describe what a CPU kernel raised. XLA's kernels raise nothing, so a TPU would have gone on."""
    message = getattr(error, "message", str(error))
    operation = failing_operation(message, trace)
    location = operation.location if operation else None
    if match := _BAD_LABEL.search(message):
        return OutOfRange(step, "label", int(match[1]), int(match[1]), int(match[2]), location)
    if match := _BAD_ID.search(message):
        return OutOfRange(step, "id", int(match[1]), int(match[1]), int(match[2]), location)
    return KernelFailed(step, rows, message[-1500:], operation)


def watched(step: StepInfo, cores: Cores) -> Iterator[SameRandomness | OutOfRange]:
    """Yield the seeds that all cores shared in the latest run, and indices past a `one_hot`'s depth."""
    for op, seeds in cores.seeds.items():
        if step.trains and 1 < step.cores == len(seeds) and len(set(seeds)) == 1:
            yield SameRandomness(step, sites.operation(op))
    for op, (low, high, depth) in cores.one_hots.items():
        yield OutOfRange(step, "label", low, high, depth, sites.of(op).location)
