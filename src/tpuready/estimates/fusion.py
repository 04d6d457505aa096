"""Deciding which values reach memory. The compiler fuses all others into the kernels that read them."""

import itertools

from tpuready.estimates.graph import Graph, Kernel, Value
from tpuready.estimates.opcodes import COLLECTIVES, COSTLY, PRODUCTS, RANDOM, SLICES, UNFUSED, UPDATES

_MOST_FUSED = 100
"""A kernel's code and registers must fit the core, so a fusion cannot grow without end."""
_MOST_READERS = 6
"""Whether to store a value hardly depends on further readers, and counting them all would take quadratic time."""


def kernels(graph: Graph) -> list[Kernel]:
    """Return the kernels of a graph in the program's order."""
    if graph.kernels is None:
        graph.kernels = _find_kernels(graph)
    return graph.kernels


def _find_kernels(graph: Graph) -> list[Kernel]:
    readers = _count_readers(graph)
    unstored: dict[Value, Kernel] = {}
    found = []
    for value in graph.values:
        if value.opcode in ("parameter", "part") or value.is_large_constant:
            continue
        kernel = _kernel_of(value, unstored)
        if _is_stored(kernel, readers[value]):
            found.append(kernel)
        else:
            unstored[value] = kernel
    return found


def _count_readers(graph: Graph) -> dict[Value, int]:
    """Return for each value how many costly operations and results it reaches through cheap operations."""
    reached: dict[Value, dict[Value, None]] = {}
    for value in reversed(graph.values):
        ends: dict[Value, None] = {value: None} if value.is_result else {}
        for user in value.users:
            ends.update({user: None} if user.opcode in COSTLY else reached[user])
        reached[value] = dict.fromkeys(itertools.islice(ends, _MOST_READERS))
    return {value: len(ends) for value, ends in reached.items()}


def _kernel_of(value: Value, unstored: dict[Value, Kernel]) -> Kernel:
    kernel = Kernel(value, has_source=value.opcode in PRODUCTS or value.opcode in RANDOM)
    for operand in value.operands:
        inner = unstored.get(operand)
        if inner is None:
            kernel.reads[operand] = operand.size
            continue
        for source, amount in inner.reads.items():
            kernel.reads[source] = max(amount, kernel.reads.get(source, 0))
        kernel.fused.update(inner.fused, (operand,))
        kernel.has_source |= inner.has_source
    if value.opcode in SLICES:
        kernel.reads = {source: min(amount, value.size) for source, amount in kernel.reads.items()}
    return kernel


def _is_stored(kernel: Kernel, readers: int) -> bool:
    value = kernel.root
    if value.is_result:
        return True
    if kernel.has_source:
        return not _continues_in_its_user(value)
    if value.opcode in COSTLY or len(kernel.fused) > _MOST_FUSED:
        return True
    if any(_needs_it_in_memory(user, kernel) for user in value.users):
        return True
    # A TPU turns a sum over the cores of which each keeps a slice into one operation that gives only the slice.
    if value.opcode == "dynamic-slice" and value.operands[0].opcode in COLLECTIVES:
        return True
    # Storing costs one write and a read for each reader. Not storing makes every reader read the inputs.
    read = sum(kernel.reads.values())
    return len(value.users) > 1 and read * readers > read + value.size * (readers + 1)


def _needs_it_in_memory(user: Value, kernel: Kernel) -> bool:
    if user.opcode == "dynamic-update-slice":
        return user.operands[0] is kernel.root and bool(kernel.reads)
    # An array of constants that is about to be updated is filled in where the result will lie.
    if user.opcode in UPDATES and not kernel.reads:
        return False
    return user.opcode in UNFUSED


def _continues_in_its_user(value: Value) -> bool:
    """A product's result passes through a bias, an activation and the like before it is written."""
    if len(value.users) != 1:
        return False
    (user,) = value.users
    if user.opcode in COSTLY or user.array.elements != value.array.elements:
        return False
    # A kernel drives the matrix unit for one product only.
    if any(other is not value and other.opcode in PRODUCTS for other in user.operands):
        return False
    # A widening cast is left to the readers, and a much smaller result, such as a mask, to a kernel of its own.
    return user.size <= value.size <= 2 * user.size
