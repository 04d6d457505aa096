"""A step's way through the model, from one core's HLO to its memory and its time."""

from dataclasses import replace

from tpuready.estimates import donation, hlo, layouts, memory, tiles, timing
from tpuready.estimates import graph as graphs
from tpuready.estimates.chips import CHIPS
from tpuready.estimates.graph import Graph, Kernel
from tpuready.estimates.roofline import Roofline
from tpuready.estimates.variations import Variations
from tpuready.records.estimates import Estimate
from tpuready.records.timing import Timing, Untimed


def estimate(module: hlo.Module, generation: str, cores: int = 1) -> tuple[Estimate, Timing]:
    """Model one core's unoptimised HLO on a TPU of a generation such as `v5e`, where `cores` run it together."""
    least_rows = tiles.least_rows(generation)
    graph = graphs.build(module)
    layouts.assign(graph, least_rows)
    try:
        timed, seconds = _timed(module, graph, Roofline(CHIPS[generation], least_rows, cores))
    except Exception as error:  # the verdict rests on memory alone, and must not be lost with the time
        timed, seconds = Timing((), untimed=Untimed("failure", f"{type(error).__name__}: {error}"[:200], ())), {}
    return memory.estimate(module, graph, least_rows, seconds), timed


def _timed(module: hlo.Module, graph: Graph, roofline: Roofline) -> tuple[Timing, dict[Kernel, float]]:
    work = timing.work(graph, roofline, {})
    timed = timing.summary(graph, work, roofline)
    if timed.peak_seconds and not timed.untimed:
        variations = Variations(graph, work, roofline)
        timed = replace(
            timed,
            bfloat16_seconds=variations.in_bfloat16(),
            resizings=(*variations.batches(), *variations.widths()),
            donatable_bytes=donation.donatable_bytes(module, graph),
        )
    return timed, work.by_outer_kernel()
