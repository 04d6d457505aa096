"""Labels past the depth of a `one_hot`, which become a row of zeros without any error."""

import sys
from typing import Any

import tensorflow as tf

from tpuready.records.observations import OutOfRange, StepInfo
from tpuready.rehearsal import frames
from tpuready.rehearsal.frameworks.tfdata import internals
from tpuready.rehearsal.session import Session

_NO_LABEL = 255


def beyond(indices: Any, depth: Any) -> tuple[int, int, int] | None:
    """Return the lowest and the highest label and the depth, if a label has no column."""
    # Negative indices and 255 are the usual marks of "no label", for which a row of zeros is meant.
    labels = indices[(indices >= 0) & ((indices != _NO_LABEL) | (depth == _NO_LABEL))]
    return (int(labels.min()), int(labels.max()), int(depth)) if labels.size and labels.max() >= depth else None


def install(session: Session) -> None:
    """Watch the calls in tf.data pipelines. Those in a step are watched as it runs."""

    @session.patcher.around(*internals.ONE_HOT)
    def _(one_hot: Any, indices: Any, depth: Any, *args: Any, **kwargs: Any) -> Any:
        if not tf.executing_eagerly() and _is_in_pipeline() and (stack := session.code.stack()):
            indices = _watched(
                session,
                tf.convert_to_tensor(indices),
                depth,
                StepInfo("the pipeline", stack, (), 1, framework="TensorFlow"),
            )
        return one_hot(indices, depth, *args, **kwargs)


def _is_in_pipeline() -> bool:
    modules = (frames.module_of(frame) for frame in frames.outwards(sys._getframe()))
    return internals.TRACES_FUNCTIONS in modules


def _watched(session: Session, indices: Any, depth: Any, pipeline: StepInfo) -> Any:
    def report(values: Any, limit: Any) -> Any:
        if found := beyond(values, limit):
            session.emit_once(OutOfRange(pipeline, "label", *found, pipeline.stack[-1]))
        return values

    def through_python() -> Any:
        return tf.ensure_shape(
            tf.numpy_function(report, [indices, depth], indices.dtype, stateful=False), indices.shape
        )

    wide = tf.cast(indices, tf.int64)
    suspect = tf.reduce_any((wide >= tf.cast(depth, tf.int64)) & (wide != _NO_LABEL))
    return tf.cond(suspect, through_python, lambda: indices)
