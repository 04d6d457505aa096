"""The CPU time of an input pipeline, beside the rate at which a step needs its batches."""

from collections.abc import Iterator, Mapping

from tpuready.performance.step_time import StepTime
from tpuready.records.calling import BatchesRead
from tpuready.records.evidence import Evidence
from tpuready.records.findings import InputCost

_LEAST_SECONDS = 0.01
"""Below this for a batch, much of the time is the rehearsal's own."""


def input_costs(evidence: Evidence, step_times: Mapping[int, StepTime]) -> Iterator[InputCost]:
    """Yield the cost of each pipeline that feeds a training step. Made-up data says nothing about the real one's."""
    if evidence.made_up():
        return
    for read in evidence.of(BatchesRead):
        fed = (
            step_time
            for step_time in step_times.values()
            if any(caller.step.stack in read.stacks for caller in step_time.callers)
        )
        step_time = next((each for each in fed if each.lowered.step.trains), None)
        if step_time and (seconds := read.cpu_seconds / read.batches) >= _LEAST_SECONDS:
            yield InputCost(read.location, step_time.lowered.step.name, seconds, step_time.seconds)
