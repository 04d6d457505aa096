"""Choosing the few batches that stand for all of a call's data, and finding data that runs out."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from tpuready.records.observations import DataRunsOut, Feed
from tpuready.rehearsal import channel, loops, sampling
from tpuready.rehearsal.frameworks.keras import calls


@dataclass
class Data:
    """What is known of a call's data before it is read. Lengths count batches."""

    steps: int | None
    length: int | None = None
    endless: bool = False
    restarts: Literal["every epoch", "when spent", "when one epoch", "never"] = "never"
    """When Keras begins the data anew, given `steps`."""
    fixed_shape: bool = False
    rest: Callable[[], list[Any]] | None = None
    """Gives the remarkable batches and the last one, without reading those before them."""
    feed: Feed | None = None


def batches_needed(data: Data, epochs: int) -> int | None:
    """Return how many batches are taken in a row, without a fresh start."""
    if data.steps is None:
        return None
    if data.restarts == "when spent" and data.length and data.length % data.steps == 0:
        return min(data.length, data.steps * epochs)
    one_epoch = data.restarts == "every epoch" or (data.restarts == "when one epoch" and data.length == data.steps)
    return data.steps if one_epoch else data.steps * epochs


def abridge(call: calls.Call, data: Data, batches: Iterable[Any], split: Callable[[Any], Any]) -> list[Any]:
    """Return the batches to run. Each is a list with a nest for every core; `split` makes one from a whole batch."""
    trains = call.method == "fit" and not call.feeds
    call.feeds += 1
    needed = batches_needed(data, call.epochs if trains else 1)
    limit = min(filter(None, (needed, data.length)), default=None)
    has_no_surprise = data.fixed_shape and (data.length or (not needed and call.method != "predict"))
    known = data.endless or (data.length and data.rest) or has_no_surprise
    found = sampling.sample(batches, sampling.KNOWN_SECONDS if known else sampling.UNKNOWN_SECONDS, limit)
    loops.picker = found.picker
    kept, place = found.kept, calls.place(call)
    available = found.count if found.complete and found.count != limit else data.length
    if available is not None and available < (needed or 1):
        channel.emit_once(DataRunsOut(call.stack, available, needed or 1, trains, data.steps, data.feed))

    total = found.rows
    if not found.complete:
        per_batch = sampling.rows_of(kept[0])
        total = per_batch * limit if limit else total
        if data.rest and limit == data.length:
            kept += [split(batch) for batch in data.rest()]
            total += sampling.rows_of(kept[-1]) - per_batch
        elif not known:
            message = f"the data{place} did not end after {found.count:,} batches, so its end was not rehearsed"
            channel.gap("last-batch", message, "cut")
    if not found.complete or len(kept) < found.count:
        of = f"{found.count if found.complete else limit:,}" if found.complete or limit else "its"
        what = "validation" if call.method == "fit" and not trains else call.method
        channel.gap("cut", f"{what} ran {len(kept)} of {of} batches{place}", "cut")
    call.rows = (sum(map(sampling.rows_of, kept)), total)
    return kept


def rest_of_arrays(inputs: Any, batch_size: int, map_structure: Callable[..., Any]) -> list[Any]:
    """Return a batch with the arrays' most remarkable rows, then one as long as their last batch."""
    import numpy as np

    columns = [values for values in map(sampling.numbers, sampling.arrays(inputs)) if values is not None]
    count = next(sampling.arrays(inputs)).shape[0]
    rows = np.resize(
        [*(row for values in columns for row in _remarkable_rows(values)), *range(min(count, 64))], batch_size
    )
    last = np.arange(count - (count % batch_size or batch_size), count)
    return [
        map_structure(lambda array, at=at: array if array is None else np.asarray(array)[at], inputs)
        for at in (rows, last)
    ]


def _remarkable_rows(values: Any) -> Iterator[int]:
    # NaN counts as both extremes, and so does Inf as one of them.
    if values.size and (values.dtype.kind not in "iu" or sampling.may_be_labels(values)):
        width = values.size // len(values)
        yield from (values.argmax() // width, values.argmin() // width)
