"""Training that happens outside any step on the TPU."""

from typing import Any

import tensorflow as tf
from tensorflow.python.eager.polymorphic_function import concrete_function

from tpuready.records.observations import TrainedOnHost
from tpuready.rehearsal import channel, frames, loops, variety
from tpuready.rehearsal.frameworks.keras import calls, updates
from tpuready.rehearsal.frameworks.tensorflow import graph_loops, tracing, variables
from tpuready.rehearsal.patching import around


def install() -> None:
    """Hear of every update, and count a call of a graph that holds one as a step."""
    updates.listeners.append(_on_update)

    @around(concrete_function.ConcreteFunction, "_call_flat")
    def _(call: Any, function: Any, *args: Any, **kwargs: Any) -> Any:
        if graph_loops.holds_step(function.graph):
            if tf.executing_eagerly():
                loops.stepped()
                variety.graph_calls += 1
            else:
                graph_loops.mark_step()
        return call(function, *args, **kwargs)


def _on_update(update: updates.Update) -> None:
    if trace := tracing.current():
        tracing.tap(trace, update)
    elif not update.clipped:
        unscoped = next(filter(None, map(variables.unscoped_of, update.variables)), None)
        channel.emit_once(TrainedOnHost(frames.stack(), calls.current() is not None, unscoped))
        if tf.executing_eagerly():
            loops.stepped()
        else:
            graph_loops.mark_step()
