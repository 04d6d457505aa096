"""Looking at the values that go into a step and come out of it."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tpuready.records.observations import KernelFailed, NonFinite, Operation, OutOfRange, SameRandomness, StepInfo
from tpuready.rehearsal import channel, sampling
from tpuready.rehearsal.frameworks.tensorflow import sites
from tpuready.rehearsal.frameworks.tensorflow.execution import Cores
from tpuready.rehearsal.frameworks.tensorflow.tracing import Trace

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


def check_labels(step: StepInfo, labelled: Iterable[tuple[int, Any]], inputs: Sequence[Sequence[Any]]) -> bool:
    """Report labels that the loss has no class for, without running the step; say whether all were valid."""
    valid = True
    for at, op in labelled:
        labels = np.concatenate([core[at].numpy().ravel() for core in inputs])
        classes = op.inputs[0].shape[-1]
        if labels.size and sampling.is_finite(labels) and not 0 <= int(labels.min()) <= int(labels.max()) < classes:
            low, high, valid = int(labels.min()), int(labels.max()), False
            channel.emit_once(OutOfRange(step, "label", low, high, classes, sites.of(op).location))
    return valid


def report_failure(step: StepInfo, rows: tuple[int, ...], error: Exception, trace: Trace) -> None:
    """Report what a CPU kernel raised. XLA's kernels raise nothing, so a TPU would have gone on."""
    message = getattr(error, "message", str(error))
    operation = failing_operation(message, trace)
    location = operation.location if operation else None
    if match := _BAD_LABEL.search(message):
        channel.emit_once(OutOfRange(step, "label", int(match[1]), int(match[1]), int(match[2]), location))
    elif match := _BAD_ID.search(message):
        channel.emit_once(OutOfRange(step, "id", int(match[1]), int(match[1]), int(match[2]), location))
    else:
        channel.emit_once(KernelFailed(step, rows, message[-1500:], operation))


def report_watched(step: StepInfo, cores: Cores) -> None:
    """Report seeds that all cores shared in the latest run, and indices past a `one_hot`'s depth."""
    for op, seeds in cores.seeds.items():
        if step.trains and 1 < step.cores == len(seeds) and len(set(seeds)) == 1:
            channel.emit_once(SameRandomness(step, sites.operation(op)))
    for op, (low, high, depth) in cores.one_hots.items():
        channel.emit_once(OutOfRange(step, "label", low, high, depth, sites.of(op).location))


def first_non_finite(named: Iterable[tuple[str, Any]], infinity_too: bool = True) -> str | None:
    """Name the first tensor with NaN or Inf. Without `infinity_too`, Inf counts only in what is shaped like a loss."""
    for name, tensor in named:
        values = sampling.numbers(tensor)
        if values is None or sampling.is_finite(values):
            continue
        if infinity_too or values.ndim <= 1 or np.isnan(values).any():
            return name
    return None


class Health:
    """Reports the first NaN or Inf of a run. Everything after it would only repeat the cause."""

    def __init__(self) -> None:
        self.spoiled = False

    def report(self, found: NonFinite) -> None:
        if not self.spoiled and (found.input or found.output or found.variable):
            self.spoiled = bool(found.output or found.variable)
            channel.emit_once(found)


health = Health()
