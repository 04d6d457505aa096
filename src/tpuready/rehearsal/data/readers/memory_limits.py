"""Keeping a pipeline over made-up data from filling this machine's memory, as it may fill a TPU host's."""

import functools
import math
from typing import Any

from tpuready.rehearsal.session import Session

_MOST_SHUFFLED = 64
_MOST_CACHED_BYTES = 2**16
_MOST_BUFFERED_BYTES = 2**24
_LIKELY_BATCH = 64


def _likely_bytes(spec: Any) -> int:
    first, *others = spec.shape.as_list() or [1]
    return (first or _LIKELY_BATCH) * math.prod(size or 1 for size in others) * spec.dtype.size


@functools.cache
def install(session: Session) -> None:
    """From now on, shuffle with a small buffer, and neither keep nor prepare large elements. No shape changes."""
    import tensorflow as tf
    from tensorflow.python.data.ops import dataset_ops

    def has_large_elements(dataset: Any) -> bool:
        specs = (spec for spec in tf.nest.flatten(dataset.element_spec) if isinstance(spec, tf.TensorSpec))
        return sum(_likely_bytes(spec) for spec in specs if spec.shape.rank is not None) > _MOST_BUFFERED_BYTES

    @session.patcher.around(dataset_ops.DatasetV2, "prefetch")
    def _(prefetch: Any, dataset: Any, buffer_size: Any, *args: Any, **kwargs: Any) -> Any:
        if not has_large_elements(dataset):
            return prefetch(dataset, buffer_size, *args, **kwargs)
        options = tf.data.Options()  # left to itself, tf.data adds buffers of its own, up to half of the memory
        options.autotune.enabled = False
        options.experimental_optimization.inject_prefetch = False
        options.experimental_optimization.map_and_batch_fusion = False
        return dataset.with_options(options)

    @session.patcher.around(dataset_ops.DatasetV2, "map")
    def _(apply: Any, dataset: Any, map_func: Any, *args: Any, **kwargs: Any) -> Any:
        if has_large_elements(dataset):
            return apply(dataset, map_func, name=kwargs.get("name"))
        return apply(dataset, map_func, *args, **kwargs)

    def is_small(spec: Any) -> bool:
        count = spec.shape.num_elements() if isinstance(spec, tf.TensorSpec) else None
        return count is not None and count * spec.dtype.size <= _MOST_CACHED_BYTES

    @session.patcher.around(dataset_ops.DatasetV2, "shuffle")
    def _(shuffle: Any, dataset: Any, buffer_size: Any, *args: Any, **kwargs: Any) -> Any:
        size = tf.get_static_value(buffer_size)
        return shuffle(
            dataset, _MOST_SHUFFLED if size is not None and size > _MOST_SHUFFLED else buffer_size, *args, **kwargs
        )

    @session.patcher.around(dataset_ops.DatasetV2, "cache")
    def _(cache: Any, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        return cache(dataset, *args, **kwargs) if all(map(is_small, tf.nest.flatten(dataset.element_spec))) else dataset
