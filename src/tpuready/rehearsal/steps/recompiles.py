"""Counting a step's shapes and traces, each of which is a new compile on a TPU."""

import math
from collections.abc import Hashable, Iterator

from tpuready.records.observations import ManyShapes, StepInfo
from tpuready.records.tensors import Shape
from tpuready.rehearsal.loops.sampling import BatchHistory

Shapes = tuple[Shape, ...]
MOST_COMPILES = 3
_LARGER = 1.5


class Recompiles:
    """The shapes and traces of one line's step over one model."""

    def __init__(self, step: StepInfo) -> None:
        self._step = step
        self._traces: dict[Shapes, set[Hashable]] = {}
        self.calls = 0
        self._feeding: BatchHistory | None = None
        self._compiled_sizes: list[int] = []

    def count(self, shapes: Shapes, trace: Hashable, feeding: BatchHistory | None) -> bool:
        """Note a call that has been counted, and say whether a TPU would compile the step again for it."""
        self._feeding = feeding
        traces = self._traces.setdefault(shapes, set())
        is_new = trace not in traces
        traces.add(trace)
        return is_new and self.calls > 1

    @property
    def variants(self) -> int:
        return sum(map(len, self._traces.values()))

    def is_worth_compiling(self, shapes: Shapes) -> bool:
        """The first few variants go to the compiler, and after those only clearly larger ones."""
        size = elements(shapes)
        if len(self._compiled_sizes) >= MOST_COMPILES and size < _LARGER * max(self._compiled_sizes):
            return False
        self._compiled_sizes.append(size)
        return True

    def observations(self) -> Iterator[ManyShapes]:
        """Yield the counts, once the program is over."""
        distinct, batches = len(self._traces), self.calls
        # The batches that were looked at and skipped would have been compiled too.
        if self._feeding and distinct > 2:
            distinct, batches = max(distinct, len(self._feeding.shapes)), max(batches, self._feeding.batches)
        varying = [column for column in zip(*self._traces, strict=False) if len(set(column)) > 1]
        yield ManyShapes(self._step, distinct, batches, varying[0][:3] if varying else ())
        if (traces := max(map(len, self._traces.values()))) > 1:
            yield ManyShapes(self._step, traces, self.calls, retraced=True)


def elements(shapes: Shapes) -> int:
    """Count the elements of a step's inputs."""
    return sum(math.prod(filter(None, shape or ())) for shape in shapes)


def has_fewer_rows(shapes: Shapes, known: Shapes) -> bool:
    """Say whether inputs differ from known ones only in being a shorter batch."""
    if len(shapes) != len(known) or shapes == known:
        return False
    pairs = [(shape or (0,), other or (0,)) for shape, other in zip(shapes, known, strict=True)]
    return all((new[0] or 0) <= (old[0] or 0) and new[1:] == old[1:] for new, old in pairs)
