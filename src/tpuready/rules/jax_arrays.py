"""Arrays that JAX cannot share among the cores, and its other errors that have a cause of their own."""

import re
from collections.abc import Iterator
from dataclasses import replace

from tpuready.records.findings import Finding, Location, Related
from tpuready.records.observations import Gap, Indivisible, Lowered, Placed, Raised, StepInfo
from tpuready.records.units import counted
from tpuready.rules.evidence import Evidence
from tpuready.rules.wording import gist

# How JAX, its `shard_map`, and a reshape to one part for each core say it.
_DOES_NOT_DIVIDE = (
    r"axis (?P<axis>\d+) is partitioned (?P<parts>\d+) times, but .*?(?:size is|dimension size) (?P<size>\d+)",
    r"dimension (?P<axis>\d+) should be divisible by (?P<parts>\d+), but it is equal to (?P<size>\d+)",
    r"maps array axis (?P<axis>\d+) \(of size (?P<size>\d+)\) to mesh ax.*?size (?P<parts>\d+)\)",
)
_RESHAPES = (
    r"cannot reshape array of shape \((?P<size>\d+),.*? into shape \((?P<parts>\d+), ?-1\b",
    r"cannot reshape array of size \d+ into shape \((?P<parts>\d+),newaxis",
)
_KNOWN = (
    (
        r"Array boolean indices must be concrete|size argument of jnp\.\w+ must be statically",
        "dynamic-shape",
        "the size of this result depends on the data, and JAX must know every size when it compiles",
        "keep the full size and mask with jnp.where, or pass a fixed `size=`",
    ),
    (
        r"Invalid dtype: (?:object|str|bytes)|dtype (?:object|[<|][US]\d+) is not a valid JAX",
        "unsupported-dtype",
        "strings or Python objects are fed to the step, and JAX takes only numbers",
        "turn them into numbers in the input pipeline, as with `dataset.map(vectorize)`",
    ),
    (
        r"colab_tpu\.setup_tpu\(\) was required",
        "removed-api",
        "jax.tools.colab_tpu.setup_tpu() served the retired TPU Nodes, and now only raises",
        "delete the set-up: JAX finds a TPU VM's chips by itself",
    ),
)


def keras_batches(evidence: Evidence) -> Iterator[Finding | Gap]:
    """Report the batches that Keras could not put on the cores."""
    for seen in evidence.of(Indivisible):
        step, call = seen.step, evidence.place(seen.step.stack)
        short = seen.rows < seen.full_rows
        if short and seen.full_rows % step.cores:
            continue  # the full batches fail first
        if (short or seen.only) and (unreal := evidence.unreal_data(seen)):
            message = f"whether the last batch at {call} divides among the cores depends on the real data"
            yield Gap("last-batch", f"{message}; {unreal.remedy}")
            continue
        parts = int(match["parts"]) if (match := _search(_DOES_NOT_DIVIDE, seen.message)) else step.cores
        place = (step.feed.batch_site if step.feed else None) or call
        why = Related(call, f"Keras raises here. JAX says:\n{gist(seen.message, 300)}")
        found = _batch(step, seen.rows, parts, seen.full_rows if short else None, place, why)
        yield replace(found, facts={**found.facts, "fillable": seen.arrays and (short or seen.only)})


def exception(evidence: Evidence, raised: Raised) -> Finding | Gap | None:
    """Return what an exception means, if it is one of JAX's with a known cause."""
    place = evidence.place(raised.stack)
    for pattern, code, text, remedy in _KNOWN:
        if re.search(pattern, raised.message):
            return Finding(code, "error", text, remedy, place, facts={"raised": raised})
    match = _search(_DOES_NOT_DIVIDE, raised.message)
    if match is None and (match := _search(_RESHAPES, raised.message)):
        by_cores = int(match["parts"]) == evidence.tpu.cores > 1 and not raised.building and not raised.step
        # Without a step before it, nothing says that the program meant the cores.
        match = match if by_cores and (evidence.of(Placed) or "size" in match.groupdict()) else None
    if match is None:
        return None
    found = match.groupdict()
    parts, size, axis = int(found["parts"]), int(found.get("size") or 0), int(found.get("axis") or 0)
    why = Related(place, f"JAX says:\n{gist(raised.message, 300)}")
    if axis or raised.layer:
        message = f"axis {axis} of an array has size {size}, which does not divide among {parts} cores"
        remedy = f"make that size a multiple of {parts}, or leave this axis unsplit"
        return Finding("batch-not-divisible", "error", message, remedy, place, related=(why,), facts={"raised": raised})
    # It is a last batch only if the same loop has run a step on a larger one.
    in_loop = (seen for seen in evidence.of(Lowered) if raised.loop and any(map(raised.loop.holds, seen.step.stack)))
    before = next((seen for seen in in_loop if seen.rows), None)
    full = before.rows * before.step.cores if before and before.rows else None
    full = full if full and size < full else None
    if unreal := evidence.unreal_data(raised):
        message = f"the program stopped at {place} on an array that does not divide among {parts} cores"
        return Gap(
            "stopped", f"{message}, which may come from data that is not the real data; {unreal.remedy}", fatal=True
        )
    step = before.step if before and full else StepInfo("", raised.stack, (), parts, trains=True, framework="JAX")
    batch = _batch(step, size, parts, full, place, why)
    return replace(batch, facts={**batch.facts, "raised": raised})


def _search(patterns: tuple[str, ...], message: str) -> re.Match[str] | None:
    return next(filter(None, (re.search(pattern, message, re.DOTALL) for pattern in patterns)), None)


def _batch(step: StepInfo, rows: int, parts: int, full: int | None, place: Location, why: Related) -> Finding:
    """Report a batch of `rows` rows, 0 if that is not known, after batches of `full` rows if there were any."""
    if full:
        size = f"has {rows} of {full} rows, which" if rows else f"has fewer than {full} rows, and"
        message = f"the last batch {size} {parts} cores cannot share equally" + ("" if rows else " them")
        message += "; this fails only at the end of the data"
        remedy = (
            'drop or fill it: .batch(size, drop_remainder=True), last_batch="fill" in '
            f"tpuready.compat.ImageDataGenerator, or arrays cut to a multiple of {parts}; "
            "tpuready.Trainer needs none of these"
        )
    else:
        message = f"an array of {counted(rows, 'row')} does not divide among {parts} cores"
        remedy = f"use a multiple of {parts}, such as {-(-rows // parts) * parts}"
    if not step.trains:
        keeping = _keeping_every_row(step, parts)
        remedy = keeping if full else f"make the batch size a multiple of {parts}; if the data is shorter, {keeping}"
    shares = tuple(rows // parts + (core < rows % parts) for core in range(parts))
    return Finding(
        "partial-batch" if full else "batch-not-divisible",
        "error",
        message,
        remedy,
        place,
        related=(why,),
        facts={"step": step, "rows": shares, "every_step": not full},
    )


def _keeping_every_row(step: StepInfo, parts: int) -> str:
    """Return advice for data that is not trained on, where a row that is left out or repeated changes the result."""
    if step.name == "test_step":  # Keras's metrics would count the filling
        return "give every core the whole batch while it evaluates, which keeps every row and changes no metric"
    return f"fill the batch up to a multiple of {parts} rows, and trim the results to the real rows"
