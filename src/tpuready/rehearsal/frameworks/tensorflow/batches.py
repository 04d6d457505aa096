"""Reading a distributed data set out of turn: its few chosen batches, its length and its last batch."""

import copy
import functools
import itertools
from collections.abc import Iterator
from typing import Any

import tensorflow as tf
from tensorflow.python.distribute import input_lib
from tensorflow.python.eager.polymorphic_function import polymorphic_function

from tpuready.records.observations import DataRunsOut
from tpuready.rehearsal import channel, frames, loops, sampling
from tpuready.rehearsal.frameworks.keras import abridging, calls
from tpuready.rehearsal.frameworks.tensorflow import feeds, origins
from tpuready.rehearsal.patching import around

_KEEP_ROWS = {"Map", "ParallelMap", "Prefetch", "Options", "Cache", "Shuffle", "AssertCardinality"}


def _parts_attribute(distributed: Any) -> str | None:
    return next((name for name in ("_cloned_datasets", "_datasets") if _is_distributed(distributed, name)), None)


def _is_distributed(dataset: Any, attribute: str) -> bool:
    return isinstance(dataset, tf.distribute.DistributedDataset) and hasattr(dataset, attribute)


def _parts(dataset: Any) -> tuple[Any, int]:
    """Return the data set of single cores' batches, which are dealt out in turn, and the number of cores."""
    name = _parts_attribute(dataset)
    return (getattr(dataset, name)[0], dataset._strategy.num_replicas_in_sync) if name else (dataset, 1)


def _whole(dataset: Any) -> Any:
    """Return the data set of global batches, if there is one."""
    return getattr(dataset, "_original_dataset", None) if _parts_attribute(dataset) else dataset


def _batches(dataset: Any) -> Iterator[list[Any]]:
    parts, cores = _parts(dataset)
    iterator = iter(parts)
    while batch := list(itertools.islice(iterator, cores)):
        yield batch


def _dataset_of(elements: list[Any], spec: Any) -> Any:
    return tf.data.Dataset.from_generator(lambda: iter(elements), output_signature=spec)


def _split(dataset: Any, batch: Any) -> list[Any]:
    """Share a global batch among the cores, with the strategy's own code."""
    whole, cores = _whole(dataset), _parts(dataset)[1]
    single = _dataset_of([batch], whole.element_spec)
    return list(dataset._make_rebatch_fn(whole, 1, cores)(single, 0) if cores > 1 else single)


def _with_only(dataset: Any, batches: list[Any]) -> Any:
    parts = _dataset_of([part for batch in batches for part in batch], _parts(dataset)[0].element_spec)
    if (name := _parts_attribute(dataset)) is None:
        return parts
    short = copy.copy(dataset)
    setattr(short, name, [parts])
    short._cardinality = len(batches)
    return short


def _last_rows(whole: Any) -> int | None:
    """Return the rows of the last batch, where the pipeline tells them."""
    for dataset in origins.chain(whole):
        kind = type(dataset).__name__.strip("_").removesuffix("Dataset")
        if kind in ("Batch", "ParallelBatch", "PaddedBatch"):
            count, size = int(dataset._input_dataset.cardinality()), int(dataset._batch_size)
            return None if count < 0 else size if dataset._drop_remainder else count % size or size
        if kind not in _KEEP_ROWS:
            break
    return None


def _last_batch(whole: Any, rows: int) -> Any:
    """Return a batch as long as the last one, cut from the first."""
    return tf.nest.map_structure(lambda tensor: tensor[:rows], next(iter(whole)))


def describe(data: abridging.Data, whole: Any) -> None:
    """Add what a data set of global batches tells about itself."""
    cardinality, specs = int(whole.cardinality()), tf.nest.flatten(whole.element_spec)
    data.endless = cardinality == tf.data.INFINITE_CARDINALITY
    data.fixed_shape = all(isinstance(spec, tf.TensorSpec) and spec.shape.is_fully_defined() for spec in specs)
    if data.length is None and cardinality >= 0:
        data.length = cardinality
    if data.rest is None and data.length == cardinality and (rows := _last_rows(whole)):
        data.rest = lambda: [_last_batch(whole, rows)]


def abridged(call: calls.Call, data: abridging.Data, dataset: Any) -> tuple[Any, list[Any]]:
    """Return a data set like the given one that has only the batches worth running, and those batches."""
    data.feed = feeds.of(dataset)
    if (whole := _whole(dataset)) is not None:
        describe(data, whole)
    else:
        data.length, data.endless = None, dataset._cardinality == tf.data.INFINITE_CARDINALITY
    kept = abridging.abridge(call, data, _batches(dataset), functools.partial(_split, dataset))
    return (_with_only(dataset, kept) if kept else dataset), kept


def _meter(dataset: Any) -> loops.Meter:
    @functools.cache
    def length() -> int | None:
        if dataset._cardinality == tf.data.INFINITE_CARDINALITY:
            return None
        if _whole(dataset) is not None and dataset._cardinality >= 0:
            return int(dataset._cardinality)
        found = sampling.sample(_batches(dataset), sampling.UNKNOWN_SECONDS, head=0)
        return found.count if found.complete else None

    def on_projection(needed: int) -> None:
        if (available := length()) is not None and available < needed:
            channel.emit_once(DataRunsOut(frames.stack(), available, needed, feed=feeds.of(dataset)))

    return loops.Meter(on_projection)


def install() -> None:
    """Count what hand-written loops take from their iterators, and let those skip to the last batch."""

    def iterate(original: Any, dataset: Any) -> Any:
        iterator = original(dataset)
        if tf.executing_eagerly() and not calls.current():
            iterator.rehearsed = (dataset, meter := _meter(dataset))
            loops.meters.add(meter)
        return iterator

    around(input_lib.DistributedDataset, "__iter__")(iterate)
    around(input_lib.DistributedDatasetsFromFunction, "__iter__")(iterate)

    @around(input_lib.DistributedIteratorBase, "get_next")
    def _(get_next: Any, iterator: Any, *args: Any, **kwargs: Any) -> Any:
        if hasattr(iterator, "rehearsed") and tf.executing_eagerly():
            dataset, meter = iterator.rehearsed
            meter.taken += 1
            if loops.hurried is False:
                whole = _whole(dataset)
                loops.hurried = dataset._cardinality == tf.data.INFINITE_CARDINALITY
                if whole is not None and (rows := _last_rows(whole)):
                    loops.hurried = True
                    iterator = iter(_with_only(dataset, [_split(dataset, _last_batch(whole, rows))]))
        return get_next(iterator, *args, **kwargs)

    @around(polymorphic_function.Function, "__call__")
    def _(call: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        before = loops.steps
        result = call(function, *args, **kwargs)
        for argument in (*args, *kwargs.values()) if loops.steps > before else ():
            if isinstance(argument, input_lib.DistributedIteratorBase) and hasattr(argument, "rehearsed"):
                argument.rehearsed[1].taken += 1
        return result
