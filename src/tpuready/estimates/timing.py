"""Estimating the time that one core needs for a step: the sum of its kernels' times."""

import re
from collections import defaultdict
from dataclasses import dataclass, field

from tpuready.estimates import fusion, hlo, trips
from tpuready.estimates.graph import Graph, Kernel, Value
from tpuready.estimates.opcodes import PRODUCTS
from tpuready.estimates.roofline import KernelTime, Roofline
from tpuready.records.timing import OperationTime, Timing, Unit, Untimed

_SIMPLE_CALLS = re.compile(r"Resize\w+|(Approx)?TopK|PartialReduce|AllocateBuffer|MoveTo(Host|Device)|X64\w+")
"""The custom calls that make one pass over their operands. What any other does is not known."""
_UNKNOWN_WORK = ("cholesky", "triangular-solve", "infeed", "outfeed", "send", "recv")


@dataclass(frozen=True)
class Run:
    """A kernel, how often a call of the step runs it, and the entry's kernel during which it does."""

    kernel: Kernel
    times: int
    time: KernelTime
    during: Kernel

    @property
    def seconds(self) -> float:
        return self.times * self.time.total

    @property
    def subject(self) -> Value:
        """The operation that the kernel is there for: its product, or else the last one that has a label."""
        return max(
            (self.kernel.root, *self.kernel.fused),
            key=lambda value: (value.opcode in PRODUCTS, hlo.has_label(value.op_name), value.position),
        )


@dataclass
class Work:
    """All that a call runs. A loop of unknown length counts once."""

    runs: list[Run] = field(default_factory=list)
    untimed: list[Untimed] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        return sum(run.seconds for run in self.runs)

    def by_outer_kernel(self) -> dict[Kernel, float]:
        """Return the time of each of the entry's kernels, with all that runs inside it."""
        seconds: dict[Kernel, float] = defaultdict(float)
        for run in self.runs:
            seconds[run.during] += run.seconds
        return seconds


def work(graph: Graph, roofline: Roofline, known: trips.Known, times: int = 1, during: Kernel | None = None) -> Work:
    """Return the kernels of a graph, of its loops, and of the slowest branch of each conditional."""
    found = Work()
    for kernel in fusion.kernels(graph):
        root, outer = kernel.root, during or kernel
        turns = trips.count(root, known) if root.opcode == "while" else 1
        if turns is None or _is_unknown(root):
            name = root.instruction.target or root.opcode
            found.untimed.append(Untimed("loop" if turns is None else "kernel", name, hlo.labels(root.op_name)))
        repeats = times * (1 if turns is None else turns)
        found.runs.append(Run(kernel, repeats, roofline.time(kernel), outer))
        if root.bodies:
            constants = trips.inside(root, known) if root.opcode == "while" else {}
            bodies = [work(body, roofline, constants, repeats, outer) for body in root.bodies]
            found.runs += max(bodies, key=lambda each: each.seconds).runs
            found.untimed += [each for body in bodies for each in body.untimed]
    return found


def _is_unknown(value: Value) -> bool:
    if value.opcode == "custom-call":
        return not _SIMPLE_CALLS.fullmatch(value.instruction.target)
    return value.opcode in _UNKNOWN_WORK


def summary(graph: Graph, done: Work, roofline: Roofline) -> Timing:
    """Add the kernels' times up by unit and by operation."""
    units: dict[Unit, float] = defaultdict(float)
    operations: dict[tuple[tuple[str, ...], str], float] = defaultdict(float)
    for run in done.runs:
        units[run.time.unit] += run.times * run.time.seconds
        units["launches"] += run.times * run.time.launch_seconds
        subject = run.subject
        operations[hlo.labels(subject.op_name), hlo.operation_name(subject.op_name, subject.opcode)] += run.seconds
    return Timing(
        units=tuple(units.items()),
        peak_seconds=sum(run.times * run.time.flops for run in done.runs) / roofline.chip.flops,
        operations=tuple(OperationTime(*names, seconds) for names, seconds in operations.items() if seconds),
        untimed=next(iter(done.untimed), None),
        scanned=_scanned(graph),
    )


def _scanned(graph: Graph) -> tuple[tuple[int, ...], ...]:
    shapes = []
    for loop in (value for value in graph.values if value.opcode == "while"):
        for given, parameter in zip(loop.operands, loop.bodies[0].parameters, strict=True):
            dims = given.array.dims
            rows = [user for user in parameter.users if user.opcode == "dynamic-slice"]
            if given.opcode == "parameter" and any(row.array.dims == (1, *dims[1:]) for row in rows):
                shapes.append(dims)
    return tuple(dict.fromkeys(shapes))
