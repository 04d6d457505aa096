"""Estimating the memory that one core needs for a step."""

from collections import Counter
from collections.abc import Iterator, Mapping

from tpuready.estimates import hlo, liveness, tiles
from tpuready.estimates.graph import Graph, Kernel, Value
from tpuready.estimates.hlo import Array
from tpuready.records.estimates import Estimate, Tensor

_MOST_TENSORS = 200
_PARTS_OF_A_STEP = 110


def estimate(module: hlo.Module, graph: Graph, least_rows: int, seconds: Mapping[Kernel, float]) -> Estimate:
    """Return the memory of a module, from its graph with the layouts assigned, and the time of each kernel."""
    peak = liveness.peak(graph, least_rows)
    arguments, outputs = _edges(module, graph)
    constants = [value.array for value in _large_constants(graph)]
    fixed = (*arguments, *outputs, *constants)
    temporary_bytes = sum(value.stored_as.bytes for value in peak.values)
    largest = sorted(peak.values, key=lambda value: -value.size)[:_MOST_TENSORS]
    return Estimate(
        argument_bytes=sum(array.bytes for array in arguments),
        output_bytes=sum(array.bytes for array in outputs),
        constant_bytes=sum(array.bytes for array in constants),
        temporary_bytes=temporary_bytes,
        fixed_padding_bytes=sum(tiles.smallest_bytes(array, least_rows) - array.bytes for array in fixed),
        temporary_padding_bytes=peak.size - temporary_bytes,
        recomputable_bytes=peak.recomputable,
        largest=tuple(map(_described, largest)),
        temporaries_over_time=_over_time(peak, seconds) if any(seconds.values()) else (),
    )


def _over_time(peak: liveness.Peak, seconds: Mapping[Kernel, float]) -> tuple[int, ...]:
    parts, elapsed = [0] * _PARTS_OF_A_STEP, 0.0
    length = sum(seconds.values()) / _PARTS_OF_A_STEP
    for kernel, size in peak.course:
        first = min(int(elapsed / length), _PARTS_OF_A_STEP - 1)
        elapsed += seconds[kernel]
        for part in range(first, min(int(elapsed / length) + 1, _PARTS_OF_A_STEP)):
            parts[part] = max(parts[part], size)
    return tuple(parts)


def _edges(module: hlo.Module, graph: Graph) -> tuple[list[Array], list[Array]]:
    """Return the arguments in a core's memory, and the results that need memory of their own."""
    host_arguments, host_results = module.on_host()
    arguments = [value.array for number, value in enumerate(graph.parameters) if number not in host_arguments]
    donated = Counter(graph.parameters[number].array.bytes for number in module.donors())
    elsewhere = host_results | module.aliases().keys()
    outputs = []
    for number, result in enumerate(graph.results):
        if number in elsewhere:
            continue
        if donated[result.array.bytes]:
            donated[result.array.bytes] -= 1
        else:
            outputs.append(result.array)
    return arguments, outputs


def _large_constants(graph: Graph) -> Iterator[Value]:
    for value in graph.values:
        if value.is_large_constant:
            yield value
        for body in value.bodies:
            yield from _large_constants(body)


def _described(value: Value) -> Tensor:
    array, name = value.stored_as, hlo.operation_name(value.op_name, value.opcode)
    return Tensor(hlo.labels(value.op_name), name, array.dtype, array.dims, value.size, value.size - array.bytes)
