"""Finding the moment at which a step's temporary values take the most memory."""

from dataclasses import dataclass

from tpuready.estimates import fusion, recomputation, schedule, tiles
from tpuready.estimates.graph import Graph, Kernel, Value
from tpuready.estimates.opcodes import COLLECTIVES, CONTROL_FLOW, COSTLY, UPDATES

_IN_PLACE = UPDATES | CONTROL_FLOW | COLLECTIVES | {"sort"}


@dataclass(frozen=True)
class Peak:
    """The temporaries that are alive at one moment."""

    values: tuple[Value, ...] = ()
    size: int = 0
    recomputable: int = 0
    """The bytes of those that could be dropped, and made again when they are needed."""
    course: tuple[tuple[Kernel, int], ...] = ()
    """Every kernel in the order of running, with the bytes of the temporaries meanwhile."""


def peak(graph: Graph, least_rows: int, is_entry: bool = True) -> Peak:
    """Return the fullest moment of a graph. Its parameters and results lie in memory that its caller counts."""
    order = schedule.ordered(fusion.kernels(graph))
    free = _in_the_callers_memory(graph, order, least_rows, is_entry)
    last_reader = {_buffer(value): kernel for kernel in order for value in kernel.reads}
    inner = {kernel: _inner_peak(kernel, least_rows) for kernel in order if kernel.root.bodies}
    born: dict[Value, int] = {}
    gone: dict[Value, int] = {}
    now = most = fullest = 0
    course = []
    for time, kernel in enumerate(order):
        written = [value for value in kernel.writes if value.same_as is None and value not in free]
        read = dict.fromkeys(map(_buffer, kernel.reads))
        dying = [value for value in read if value in born and last_reader[value] is kernel]
        overwritten = _overwritten(kernel, written, dying)
        now += sum(value.size for value in written) - sum(value.size for value in overwritten)
        needed = now + inner.get(kernel, Peak()).size
        course.append((kernel, needed))
        if needed > most:
            most, fullest = needed, time
        born.update(dict.fromkeys(written, time))
        gone.update(dict.fromkeys(overwritten, time))
        for value in (*dying, *(value for value in written if value not in last_reader)):
            if value not in gone:
                gone[value] = time + 1
                now -= value.size
    if not most:
        return Peak(course=tuple(course))
    alive = [value for value in born if born[value] <= fullest < gone[value]]
    running = order[fullest]
    inside = inner.get(running, Peak())
    busy = {*map(_buffer, running.reads), *running.writes}
    saved = recomputation.droppable_bytes(order, alive, busy)
    return Peak((*alive, *inside.values), most, saved + inside.recomputable, tuple(course))


def _buffer(value: Value) -> Value:
    while value.same_as is not None:
        value = value.same_as
    return value


def _inner_peak(kernel: Kernel, least_rows: int) -> Peak:
    """Every turn of a loop uses the same scratch memory, and so does every branch of a conditional."""
    peaks = [peak(body, least_rows, is_entry=False) for body in kernel.root.bodies]
    return max(peaks, key=lambda each: each.size)


def _in_the_callers_memory(graph: Graph, order: list[Kernel], least_rows: int, is_entry: bool) -> set[Value]:
    """Return the results, and the values that become a result by being updated where they lie."""
    free = set()
    for result in graph.results:
        # A step's results leave in the layout that pads least. One that is made in another is copied at the end.
        if not is_entry or result.size <= tiles.smallest_bytes(result.array, least_rows):
            free.add(_buffer(result))
    for kernel in reversed(order):
        if kernel.root.opcode in UPDATES or kernel.root.opcode == "all-reduce":
            homes = [value for value in kernel.writes if value in free]
            only_read_here = [value for value in kernel.reads if len(value.users) == 1 and value not in free]
            free.update(_matched(homes, only_read_here))
    return free


def _overwritten(kernel: Kernel, written: list[Value], dying: list[Value]) -> list[Value]:
    """Return the inputs whose memory a kernel takes for its results, as it can if it works element by element."""
    opcode = kernel.root.opcode
    if opcode in COSTLY and opcode not in _IN_PLACE:
        return []
    return _matched(written, dying)


def _matched(values: list[Value], candidates: list[Value]) -> list[Value]:
    """Return for each value that has one a candidate of the same size, none of them twice."""
    by_size: dict[int, list[Value]] = {}
    for candidate in reversed(candidates):
        by_size.setdefault(candidate.size, []).append(candidate)
    return [by_size[value.size].pop() for value in values if by_size.get(value.size)]
