"""The batches of Keras's own loops on their way to the cores."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from tpuready.records.findings import Stage
from tpuready.records.observations import Feed, Indivisible, StepInfo
from tpuready.rehearsal import channel, sampling
from tpuready.rehearsal.frameworks.jax import equations
from tpuready.rehearsal.frameworks.keras import calls, layers
from tpuready.rehearsal.patching import around

_FEED = "tpuready_feed"


def install(layer_class: type) -> None:
    """Trace each layer in a scope of its own, by which its operations are known later."""

    # `equations` looks for this function by its name.
    @around(layer_class, "__call__")
    def _in_layer_scope(call: Any, layer: Any, *args: Any, **kwargs: Any) -> Any:
        made_at = layers.made_at.get(layer) if type(layer).__hash__ is not None else None
        with jax.named_scope(equations.layer_scope(type(layer).__name__, made_at)):
            return call(layer, *args, **kwargs)


def remember(call: calls.Call, dataset: Any) -> Feed | None:
    """Describe the tf.data pipeline that feeds a call."""
    from tpuready.rehearsal.frameworks.tensorflow import feeds

    feed = feeds.remember(dataset, "global batch")
    vars(call)[_FEED] = feed
    return feed


def of(call: calls.Call) -> Feed | None:
    return vars(call).get(_FEED)


def stages_of(feed: Feed | None) -> tuple[Stage, ...]:
    """Return the stages of a tf.data pipeline."""
    if feed is None:
        return ()
    from tpuready.rehearsal.frameworks.tensorflow import feeds

    return feeds.stages_of(feed)


def step_of(call: calls.Call, feed: Feed | None) -> StepInfo:
    """Describe the step that a call's latest data is for: in `fit`, the second data is the validation's."""
    trains = call.method == "fit" and call.feeds == 1
    name = call.step_name if trains or call.method != "fit" else "test_step"
    return StepInfo(name, call.stack, (), jax.device_count(), trains, feed, framework="JAX")


def divisible(step: StepInfo, batches: list[Any], place: Callable[[Any], object], arrays: bool) -> list[Any]:
    """Report each batch that `place` cannot share among the cores, and fill it up so that the run goes on."""
    cores, sizes = step.cores, [sampling.rows_of(batch) for batch in batches]
    result = []
    for batch, rows in zip(batches, sizes, strict=True):
        try:
            if rows % cores:
                place(batch)
        except Exception as error:
            if "divi" not in str(error):
                raise
            channel.emit_once(Indivisible(step, rows, max(sizes), len(batches) == 1, str(error)[:1000], arrays))
            at = np.arange(max(sizes) + -max(sizes) % cores) % rows
            batch = jax.tree.map(lambda array, at=at: np.asarray(array)[at], batch)
        result.append(batch)
    return result
