"""Whether a step is small enough to run on this CPU."""

from collections.abc import Iterable
from dataclasses import dataclass

from tpuready.records.observations import Operation, StepInfo
from tpuready.rehearsal import channel

MOST_EXECUTED_CORES = 8
_MOST_FLOPS = 100e9
_MOST_TENSOR_BYTES = 2**29
_MOST_TOTAL_BYTES = 2**34
_LARGEST = 3


@dataclass(frozen=True)
class Cost:
    """One core's work in a step, estimated from the lowered program."""

    flops: float
    largest_bytes: int
    total_bytes: int
    """The sum of all results, far more than is ever alive at once."""


def may_run(step: StepInfo, cost: Cost, copies: int) -> bool:
    """Say whether `copies` times this work is cheap enough, and list the step as not run otherwise."""
    if step.cores > MOST_EXECUTED_CORES:
        why = f"steps for more than {MOST_EXECUTED_CORES} cores are compiled but not run"
    elif (
        cost.flops * copies > _MOST_FLOPS
        or cost.largest_bytes * copies > _MOST_TENSOR_BYTES
        or cost.total_bytes * copies > _MOST_TOTAL_BYTES
    ):
        why = f"{step.name} is too large to run on this CPU"
    else:
        return True
    channel.gap("numerics", f"{why}, so NaN and a wrongly scaled update would go unseen", "skipped")
    return False


def largest(tensors: Iterable[Operation]) -> tuple[Operation, ...]:
    """Return the largest few results, at most one for each line and layer."""
    distinct: dict[object, Operation] = {}
    for tensor in sorted(tensors, key=lambda each: -each.size_bytes):
        distinct.setdefault((tensor.location, tensor.layer), tensor)
    return tuple(distinct.values())[:_LARGEST]
