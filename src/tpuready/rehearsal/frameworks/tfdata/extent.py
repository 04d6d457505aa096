"""A pipeline's length and last batch, where they can be told without reading it."""

import functools
from typing import Any

import tensorflow as tf

from tpuready.rehearsal.frameworks.tfdata import internals, origins
from tpuready.rehearsal.loops.sampling import Extent


def of(dataset: Any) -> Extent:
    """Describe a data set of batches."""
    cardinality, specs = int(dataset.cardinality()), tf.nest.flatten(dataset.element_spec)
    rows = _last_rows(dataset)
    return Extent(
        length=cardinality if cardinality >= 0 else None,
        endless=cardinality == tf.data.INFINITE_CARDINALITY,
        fixed_shape=all(isinstance(spec, tf.TensorSpec) and spec.shape.is_fully_defined() for spec in specs),
        last_batch=functools.partial(_first_rows, dataset, rows) if rows else None,
        fixed_rows=all(isinstance(spec, tf.TensorSpec) and spec.shape[1:].is_fully_defined() for spec in specs),
    )


def _last_rows(batches: Any) -> int | None:
    for dataset in origins.chain(batches):
        kind = internals.kind_of(dataset)
        if kind in internals.PLAIN_BATCHING:
            source, rows, drops_remainder = internals.batching_of(dataset)
            count, size = int(source.cardinality()), int(rows)
            if count < 0:
                return None
            return size if drops_remainder else count % size or size
        if kind not in internals.KEEP_ROWS:
            break
    return None


def _first_rows(dataset: Any, rows: int) -> Any:
    return tf.nest.map_structure(lambda tensor: tensor[:rows], next(iter(dataset)))
