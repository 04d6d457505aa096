"""Whether a step is small enough to run on this CPU."""

from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass

from tpuready.estimates.counting import Count
from tpuready.records.observations import Operation, StepInfo

MOST_EXECUTED_CORES = 8
_MOST_FLOPS = 100e9
_MOST_TENSOR_BYTES = 2**29
_MOST_TOTAL_BYTES = 2**34
_FLOPS_OF_AN_ELEMENT = 4
_FLOPS_OF_A_LAUNCH = 1000
_LARGEST = 3


@dataclass(frozen=True)
class Cost:
    """The work that a step gives this CPU. It decides whether to run the step, and says nothing about a TPU."""

    product_flops: float
    elements: float
    """The size of the results of all other operations."""
    operations: float
    largest_bytes: float
    total_bytes: float
    """The sum of all results, far more than is ever alive at once."""

    @classmethod
    def of(cls, counts: Sequence[Count]) -> "Cost":
        return cls(
            product_flops=sum(each.runs * each.product_flops for each in counts),
            elements=sum(each.runs * each.elements for each in counts),
            operations=sum(each.runs for each in counts),
            largest_bytes=max((each.size_bytes for each in counts), default=0),
            total_bytes=sum(each.size_bytes for each in counts),
        )

    @property
    def flops(self) -> float:
        return self.product_flops + self.elements * _FLOPS_OF_AN_ELEMENT + self.operations * _FLOPS_OF_A_LAUNCH

    def times(self, factor: float) -> "Cost":
        return Cost(*(figure * factor for figure in astuple(self)))


def reason_not_to_run(step: StepInfo, cost: Cost) -> str | None:
    """Say why a step is only compiled, if it is."""
    if step.cores > MOST_EXECUTED_CORES:
        return f"steps for more than {MOST_EXECUTED_CORES} cores are compiled but not run"
    if cost.flops > _MOST_FLOPS or cost.largest_bytes > _MOST_TENSOR_BYTES or cost.total_bytes > _MOST_TOTAL_BYTES:
        return f"{step.name} is too large to run on this CPU"
    return None


def largest(tensors: Iterable[Operation]) -> tuple[Operation, ...]:
    """Return the largest few results, at most one for each line and layer."""
    distinct: dict[object, Operation] = {}
    for tensor in sorted(tensors, key=lambda each: -each.size_bytes):
        distinct.setdefault((tensor.location, tensor.layer), tensor)
    return tuple(distinct.values())[:_LARGEST]
