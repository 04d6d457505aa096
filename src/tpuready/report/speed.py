"""The time of a step and of the whole run, as the text report shows them."""

from tpuready.records.findings import InputCost, RunTime, Step
from tpuready.records.time_words import (
    COUNTED_WITHOUT_THE_DATA,
    UNIT_NAMES,
    duration_range_text,
    duration_text,
    figure_text,
    share_text,
)
from tpuready.records.units import counted
from tpuready.report.layout import Line, paragraph

_WORTH_DETAIL_SECONDS = 1e-3
"""Below this, nobody asks where a step's time goes."""
_COSTLIEST = 3
_LEAST_SHARE = 0.05
_MANY_CORES = 16
_INDENT = "    {:8}"


def time_lines(step: Step) -> list[Line]:
    """Return the estimate, what limits it and, for a step of some length, the lines that cost most."""
    if step.seconds is None:
        return []
    assert step.seconds_range and step.limited_by
    time = f"{duration_text(step.seconds)} a step (an estimate: {duration_range_text(step.seconds_range)})"
    if step.examples_per_second:
        time += f", {figure_text(step.examples_per_second)} examples a second in all"
    limit = f"limited by {UNIT_NAMES[step.limited_by]}, at {share_text(step.peak_flops_share or 0)} of the peak FLOP/s"
    lines = paragraph((_INDENT.format("time"), ""), time)
    lines += paragraph((_INDENT.format(""), ""), limit)
    if step.seconds >= _WORTH_DETAIL_SECONDS:
        costly = [line for line in step.costliest_lines[:_COSTLIEST] if line.seconds >= _LEAST_SHARE * step.seconds]
        for place, line in enumerate(costly):
            where = f", from {line.location}" if line.location else ""
            text = f"{line.name}: {duration_text(line.seconds)} ({share_text(line.seconds / step.seconds)}){where}"
            lines += paragraph((_INDENT.format("" if place else "slowest"), ""), text)
    return lines


def run_text(run: RunTime) -> str:
    """Spell the time of the whole run, and what that leaves out."""
    without = ", ".join((*run.left_out, "compiling"))
    text = (
        f"{duration_text(run.seconds)} for {counted(run.training_steps, 'training step')} "
        f"(an estimate: {duration_range_text(run.seconds_range)}), without {without} and waiting for input"
    )
    return f"{text}. {COUNTED_WITHOUT_THE_DATA}" if run.data_length_unknown else text


def run_lines(run: RunTime | None) -> list[Line]:
    """Return the time of the whole run, if that is known."""
    return paragraph(("whole run: ", "strong"), run_text(run), indent=2) if run else []


def input_cost_text(cost: InputCost) -> str:
    """Spell what an input pipeline took on this machine, and what the TPU's host would need for it."""
    cores = cost.cpu_seconds / cost.step_seconds
    need = f"about {figure_text(cores)} such CPU cores" if cores >= 1 else "less than one such CPU core"
    return (
        f"the data at {cost.location} took {duration_text(cost.cpu_seconds)} of CPU time for each batch on this "
        f"machine. {cost.step} needs a batch every {duration_text(cost.step_seconds)}, which takes {need}"
    ) + ("; decode once and cache the result, or the TPU may wait for its host" if cores > _MANY_CORES else "")
