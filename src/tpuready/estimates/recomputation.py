"""What the compiler can save when memory is short, by dropping values and computing them again later."""

from tpuready.estimates.graph import Kernel, Value
from tpuready.estimates.opcodes import RANDOM, UNFUSED

_NOT_REPEATABLE = (UNFUSED - {"all-gather"}) | RANDOM
_SMALL = 64
"""An input this many times smaller than the result, such as a layer's statistics, is kept for next to nothing."""


def droppable_bytes(order: list[Kernel], alive: list[Value], busy: set[Value]) -> int:
    """Return the bytes that only wait at the peak, and that one kernel could make again from values that stay."""
    waiting = set(alive) - busy
    candidates = [each for each in order if each.root in waiting and each.root.opcode not in _NOT_REPEATABLE]
    # The choice is greedy, so ties are broken in both directions.
    return max(_greedy(kernels, set(alive)) for kernels in (candidates, candidates[::-1]))


def _greedy(candidates: list[Kernel], staying: set[Value]) -> int:
    needed: set[Value] = set()
    saved = 0
    for kernel in sorted(candidates, key=lambda each: -each.root.size):
        value = kernel.root
        sources = {source for source in kernel.reads if _must_stay(source, value)}
        if value not in needed and sources <= staying:
            staying.remove(value)
            needed |= sources
            saved += value.size
    return saved


def _must_stay(source: Value, result: Value) -> bool:
    is_permanent = source.opcode in ("parameter", "constant")
    return not is_permanent and source.size * _SMALL > result.size
