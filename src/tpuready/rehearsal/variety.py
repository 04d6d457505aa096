"""Counting a step's shapes and traces, each of which is a new compile on a TPU, and rationing its runs."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from tpuready.records.findings import Shape
from tpuready.records.observations import ManyShapes, StepInfo
from tpuready.rehearsal import channel, loops
from tpuready.rehearsal.sampling import Picker

_MOST_COMPILES = 3
_LARGER = 1.5
_MOST_RUNS = 24
_MOST_SECONDS = 4.0


@dataclass
class _Family:
    """The traces of one line's step over one model."""

    step: StepInfo
    traces: dict[tuple[Shape, ...], set[Hashable]] = field(default_factory=dict)
    batches: int = 0
    picker: Picker | None = None
    compiled: list[int] = field(default_factory=list)
    """The size of the inputs at each compile."""

    def report(self) -> None:
        distinct, batches = len(self.traces), self.batches
        # The batches that were looked at and skipped would have been compiled too.
        if self.picker and distinct > 2:
            distinct, batches = max(distinct, len(self.picker.shapes)), max(batches, self.picker.batches)
        varying = [column for column in zip(*self.traces, strict=False) if len(set(column)) > 1]
        channel.emit(ManyShapes(self.step, distinct, batches, varying[0][:3] if varying else ()))
        if (traces := max(map(len, self.traces.values()))) > 1:
            channel.emit(ManyShapes(self.step, traces, self.batches, retraced=True))


_families: dict[Hashable, _Family] = {}
graph_calls = 0
"""How often Python has called a graph that holds steps. Between two calls, a program may reset its metrics."""


def count(step: StepInfo, shapes: tuple[Shape, ...], model: Hashable, trace: Hashable) -> bool:
    """Count one call of a step, and say whether its shapes or its trace are new for that line and model."""
    key = (step.name, step.stack, model)
    if first := key not in _families:
        _families[key] = _Family(step)
        channel.at_end.append(_families[key].report)
    family = _families[key]
    family.batches += 1
    family.picker = loops.picker
    traces = family.traces.setdefault(shapes, set())
    new = trace not in traces
    traces.add(trace)
    return new and not first


def is_worth_compiling(step: StepInfo, shapes: tuple[Shape, ...], model: Hashable) -> bool:
    """Say whether a step that `count` has seen goes to the compiler: the first few do, and then only larger ones."""
    sizes = _families[step.name, step.stack, model].compiled
    size = sum(math.prod(filter(None, shape or ())) for shape in shapes)
    if len(sizes) >= _MOST_COMPILES and size < _LARGER * max(sizes):
        channel.gap("cut", f"{step.name} was compiled for {_MOST_COMPILES} shapes, and then only for larger ones")
        return False
    sizes.append(size)
    return True


class Runs:
    """Decides when a step has run enough, so that its earlier outputs can stand in for further runs."""

    def __init__(self) -> None:
        self._picker = Picker()
        self._count = 0
        self._seconds = 0.0
        self._graph_call = graph_calls

    def is_due(self, inputs: Any) -> bool:
        """Say whether to run the step on these inputs."""
        wanted = self._count < _MOST_RUNS or self._graph_call != graph_calls
        self._graph_call = graph_calls
        if self._picker.inspect(inputs) or (wanted and self._seconds < _MOST_SECONDS):
            return True
        channel.gap("cut", "after its first runs, a step was run only on batches unlike the earlier ones", "cut")
        return False

    def add(self, seconds: float) -> None:
        """Count a run."""
        self._count += 1
        self._seconds += seconds
