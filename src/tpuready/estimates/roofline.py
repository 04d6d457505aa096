"""The time of one kernel. A core's units work side by side, so the slowest of them decides."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from tpuready.estimates import layouts, products
from tpuready.estimates.chips import Chip
from tpuready.estimates.graph import Kernel, Value
from tpuready.estimates.hlo import Array
from tpuready.estimates.opcodes import COLLECTIVES, CONTROL_FLOW, PRODUCTS, REDUCTIONS, UNFUSED, VIEWS
from tpuready.records.timing import Unit

_MATRIX_SHARE, _MEMORY_SHARE = 0.85, 0.8
"""The shares of the peak rates that a good kernel reaches."""
_LINKS = 2
"""A sum goes round a ring of cores in both directions."""
_LAUNCH_SECONDS = 1e-6
_MUCH_SMALLER = 8


@dataclass(frozen=True)
class KernelTime:
    """`seconds` are those of the slowest unit, and the launch comes on top."""

    unit: Unit
    seconds: float
    launch_seconds: float
    flops: int = 0

    @property
    def total(self) -> float:
        return self.seconds + self.launch_seconds


@dataclass(frozen=True)
class Roofline:
    """Times kernels on one kind of core. `changed` asks what they would take if some values had other types."""

    chip: Chip
    least_rows: int
    cores: int
    changed: Mapping[Value, Array] = field(default_factory=dict)

    def time(self, kernel: Kernel) -> KernelTime:
        """Return the time of one run. That of a loop or a conditional is without its bodies."""
        root, chip = kernel.root, self.chip
        if root.opcode == "opt-barrier" or _is_scalar(kernel):
            return KernelTime("launches", 0, 0)
        if root.opcode in CONTROL_FLOW:
            return KernelTime("launches", 0, _LAUNCH_SECONDS)
        flops, matrix_seconds, operations = 0, 0.0, 0
        for value in (root, *kernel.fused):
            if value.opcode not in PRODUCTS:
                operations += self._operations(value)
                continue
            left, right, result = map(self._array, (*value.operands[:2], value))
            product = products.of(value.instruction, left, right, result)
            flops += product.flops
            passes = products.passes(value.instruction, left, right, chip)
            seconds = product.padded_flops(chip.matrix_side) * passes / (_MATRIX_SHARE * chip.flops)
            # Narrow groups, as in a depthwise convolution, would leave the matrix unit nearly empty.
            if product.is_grouped and product.flops / chip.vector_operations < seconds:
                operations += product.flops
            else:
                matrix_seconds += seconds
        times: dict[Unit, float] = {
            "memory": self._moved(kernel) / (_MEMORY_SHARE * chip.memory_bytes),
            "matrix-unit": matrix_seconds,
            "vector-unit": operations / chip.vector_operations,
            "interconnect": self._sent(root) / (_LINKS * chip.link_bytes),
        }
        slowest = max(times, key=times.__getitem__)
        return KernelTime(slowest, times[slowest], _LAUNCH_SECONDS, flops)

    def _array(self, value: Value) -> Array:
        return self.changed.get(value, value.array)

    def _size(self, value: Value) -> int:
        if value not in self.changed:
            return value.size
        array = self.changed[value]
        narrower = min(array, value.stored_as, key=lambda each: each.bits)
        return layouts.size(Array(narrower.dtype, array.dims), value.layout, self.least_rows)

    def _operations(self, value: Value) -> int:
        """Return the work of the vector unit."""
        if value.opcode in VIEWS or value.opcode == "relayout":
            return 0
        if value.opcode in ("scatter", "dynamic-update-slice"):
            return self._array(_update(value)).elements
        if value.opcode == "gather" or not (value.opcode in REDUCTIONS or value.opcode in UNFUSED):
            return self._array(value).elements
        elements = max(self._array(each).elements for each in (value, *value.operands))
        if value.opcode == "sort":
            (axis,) = value.instruction.numbers("dimensions")
            stages = math.log2(max(2, self._array(value.operands[0]).dims[axis]))
            return round(elements * len(value.operands) * stages * (stages + 1) / 2)
        if value.opcode == "fft":
            return round(5 * elements * math.log2(max(2, math.prod(value.instruction.numbers("fft_length")))))
        return elements

    def _moved(self, kernel: Kernel) -> int:
        """Return the bytes that a kernel reads from memory and writes to it."""
        root = kernel.root
        reads = {value: amount * self._size(value) // max(value.size, 1) for value, amount in kernel.reads.items()}
        written = sum(map(self._size, kernel.writes))
        if root.opcode == "gather" and (table := root.operands[0]) in reads:
            reads[table] = min(reads[table], written)
        elif root.opcode in ("scatter", "dynamic-update-slice") and (target := root.operands[0]) in reads:
            written = min(written, self._size(_update(root)))
            reads[target] = written if root.opcode == "scatter" else 0
        elif root.opcode == "reduce" and reads:
            # The kernel that writes the last of its inputs sums on the way, so that one is not read again.
            last = max(reads, key=lambda value: value.position)
            if last.opcode not in UNFUSED | {"parameter", "part"} and self._size(last) > _MUCH_SMALLER * written:
                reads[last] = 0
        return written + sum(reads.values())

    def _sent(self, value: Value) -> float:
        if value.opcode not in COLLECTIVES:
            return 0
        whole = max(self._array(each).bytes for each in (value, *value.operands))
        if value.opcode == "collective-permute":
            return whole * _LINKS  # it goes one way only
        members = _group_size(value) or self.cores
        return whole * (members - 1) / members * (2 if value.opcode == "all-reduce" else 1)


def _is_scalar(kernel: Kernel) -> bool:
    """Counters and learning rates are worked out by a scalar unit, beside the kernels."""
    return not kernel.root.bodies and all(each.array.elements <= 1 for each in (*kernel.writes, *kernel.reads))


def _update(value: Value) -> Value:
    return value.operands[-1 if value.opcode == "scatter" else 1]


def _group_size(collective: Value) -> int | None:
    """Return how many cores take part, from a list such as `{{0,1},{2,3}}` or a grid such as `[2,2]<=[4]`."""
    attributes = collective.instruction.attributes
    if listed := re.search(r"replica_groups=\{\{([\d,]+)\}", attributes):
        return listed[1].count(",") + 1
    if grid := re.search(r"replica_groups=\[\d+,(\d+)\]", attributes):
        return int(grid[1])
    if mesh := re.search(r"replica_groups=mesh\[([^\]]*)\][^{]*\{([^}]*)\}", attributes):
        sizes = dict(re.findall(r"'([^']*)'=(\d+)", mesh[1]))
        used = re.findall(r"'([^']*)'(?::\(\d+\)(\d+))?", mesh[2])
        return math.prod(int(part or sizes.get(name, 1)) for name, part in used)
    return None
