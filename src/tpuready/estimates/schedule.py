"""The order in which a core runs a step's kernels."""

import heapq
from collections import defaultdict

from tpuready.estimates.graph import Kernel


def ordered(kernels: list[Kernel]) -> list[Kernel]:
    """Keep the program's order, but run a kernel that shrinks its inputs as soon as they are there.

    The compiler orders a step so as to keep little alive. A weight's gradient, for one, is taken right after the
    gradient of its layer's output, so that the much larger activations can go.
    """
    writer = {value: kernel for kernel in kernels for value in kernel.writes}
    followers: dict[Kernel, list[int]] = defaultdict(list)
    missing = []
    for position, kernel in enumerate(kernels):
        before = {writer[value] for value in kernel.reads if value in writer}
        missing.append(len(before))
        for earlier in before:
            followers[earlier].append(position)

    def priority(position: int) -> tuple[bool, int]:
        return not _shrinks(kernels[position]), position

    ready = [priority(position) for position, count in enumerate(missing) if not count]
    heapq.heapify(ready)
    order = []
    while ready:
        _, position = heapq.heappop(ready)
        order.append(kernels[position])
        for follower in followers[order[-1]]:
            missing[follower] -= 1
            if not missing[follower]:
                heapq.heappush(ready, priority(follower))
    return order


def _shrinks(kernel: Kernel) -> bool:
    written = sum(value.size for value in kernel.writes)
    # A slice can set all of a temporary free, but of an argument it only copies a part.
    read = sum(amount if value.opcode == "parameter" else value.size for value, amount in kernel.reads.items())
    return kernel.root.opcode == "all-reduce" or 2 * written <= read
