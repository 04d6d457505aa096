"""Training that happens outside any step on the TPU."""

import functools
from typing import Any

import tensorflow as tf

from tpuready.records.observations import TrainedOnHost
from tpuready.rehearsal.frameworks.callers import Callers
from tpuready.rehearsal.frameworks.keras.calls import Calls
from tpuready.rehearsal.frameworks.keras.updates import Update, Updates
from tpuready.rehearsal.frameworks.tensorflow import NAME, internals
from tpuready.rehearsal.frameworks.tensorflow.steps import graph_loops
from tpuready.rehearsal.frameworks.tensorflow.tracing import graphs, variables
from tpuready.rehearsal.frameworks.tensorflow.tracing.traces import Tracer
from tpuready.rehearsal.loops.counts import StepCounts
from tpuready.rehearsal.session import Session

_WORK_OF_A_GRAPH = 10


def install(session: Session) -> None:
    """Hear of every update and assignment, and count a call of a graph that holds one as a step."""
    session.part(Updates).listeners.append(functools.partial(_on_update, session))

    @session.patcher.around(*internals.ASSIGN)
    def _(assign: Any, *args: Any, **kwargs: Any) -> Any:
        session.part(StepCounts).assignments += tf.executing_eagerly()
        return assign(*args, **kwargs)

    @session.patcher.around(*internals.CALL_GRAPH)
    def _(call: Any, function: Any, *args: Any, **kwargs: Any) -> Any:
        if not graph_loops.holds_step(function.graph):
            return call(function, *args, **kwargs)
        if not tf.executing_eagerly():
            graph_loops.mark_step()
            return call(function, *args, **kwargs)
        session.part(StepCounts).stepped(_WORK_OF_A_GRAPH)
        session.part(Callers).entered_graph(NAME)
        with graphs.unoptimized():
            return call(function, *args, **kwargs)


def _on_update(session: Session, update: Update) -> None:
    tracer = session.part(Tracer)
    if trace := tracer.current:
        tracer.tap(trace, update)
    elif not update.clipped:
        unscoped = next(filter(None, map(variables.unscoped_of, update.variables)), None)
        session.emit_once(TrainedOnHost(session.code.stack(), session.part(Calls).current is not None, unscoped))
        if tf.executing_eagerly():
            session.part(StepCounts).stepped()
        else:
            graph_loops.mark_step()
