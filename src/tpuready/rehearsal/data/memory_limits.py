"""Keeping a pipeline over made-up data from filling this machine's memory, as it may fill a TPU host's."""

import functools
from typing import Any

from tpuready.rehearsal.session import Session

_MOST_SHUFFLED = 64
_MOST_CACHED_BYTES = 2**16


@functools.cache
def install(session: Session) -> None:
    """From now on, shuffle with a small buffer and keep no large elements in memory. Neither changes a shape."""
    import tensorflow as tf
    from tensorflow.python.data.ops import dataset_ops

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
