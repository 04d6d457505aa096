"""Cutting short the loops inside a `tf.function` that hold a step.

Such a loop runs until its budget is spent. Its later turns are cheap, since the step then repeats earlier outputs,
so it reaches the last batch of small data and ends on endless data.
"""

import time
from typing import Any

import tensorflow as tf

from tpuready.records.gaps import GapCode
from tpuready.records.location import Location
from tpuready.records.observations import Gap
from tpuready.rehearsal.frameworks.tensorflow import internals
from tpuready.rehearsal.frameworks.tensorflow.tracing.traces import Tracer
from tpuready.rehearsal.loops import budgets
from tpuready.rehearsal.loops.counts import StepCounts
from tpuready.rehearsal.loops.sampling import FIRST_BATCHES
from tpuready.rehearsal.session import Session

_HOLDS_STEP = "_tpuready_holds_step"


def mark_step() -> None:
    """Note that the graph being built, and so each graph around it, holds a step."""
    graph = tf.compat.v1.get_default_graph()
    while getattr(graph, "building_function", False) and not holds_step(graph):
        setattr(graph, _HOLDS_STEP, True)
        graph = graph.outer_graph


def holds_step(graph: Any) -> bool:
    return hasattr(graph, _HOLDS_STEP)


class _TurnCounter:
    """Called after each turn of one loop. It returns the turn's number, or -1 once the loop's budget is spent."""

    def __init__(self, session: Session, place: Location | None) -> None:
        self._session, self._counts, self._place = session, session.part(StepCounts), place
        self._allowance = budgets.Allowance(session, budgets.GRAPH_LOOP, f"the loop at {place}")
        self._clock, self._fed_bytes = 0.0, 0
        self._counted = self._counts.counts.copy()

    def __call__(self, turn: int) -> Any:
        seconds, fed = time.monotonic() - self._clock, self._counts.fed_bytes - self._fed_bytes
        self._clock, self._fed_bytes = time.monotonic(), self._counts.fed_bytes
        if turn == 1:
            self._counted = self._counts.counts.copy()
        if turn <= FIRST_BATCHES:
            return turn
        self._allowance.spend(fed, seconds)
        if not self._allowance.is_spent():
            return turn
        self._session.emit_once(
            Gap(GapCode.CUT, f"the loop at {self._place} was cut short", "skipped", could_run=False)
        )
        self._counts.project(self._counted, turn, None)
        message = f"the loop at {self._place} did not reach its end in the turns allowed"
        self._session.missed_last_batch(message, self._place)
        return -1


def install(session: Session) -> None:
    """Give each of the user's graph loops a count of turns, which becomes negative when it must stop."""

    @session.patcher.around(*internals.WHILE_LOOP)
    def _(loop: Any, cond: Any, body: Any, loop_vars: Any, shape_invariants: Any = None, **options: Any) -> Any:
        is_users = session.code.caller(through=("tensorflow",)).owner == "user"
        if session.part(Tracer).current or not isinstance(loop_vars, list | tuple) or not is_users:
            return loop(cond, body, loop_vars, shape_invariants, **options)
        counter = _TurnCounter(session, session.code.here())

        def counted_cond(turn: Any, state: Any) -> Any:
            return tf.logical_and(turn >= 0, tf.reshape(cond(*state), ()))

        def counted_body(turn: Any, state: Any) -> list[Any]:
            result = body(*state)
            result = result if isinstance(result, list | tuple) and _fits(result, state) else [result]
            if holds_step(tf.compat.v1.get_default_graph()):
                turn = tf.reshape(tf.numpy_function(counter, [turn + 1], tf.int64), ())
            return [turn, list(result)]

        invariants = None if shape_invariants is None else [tf.TensorShape(()), list(shape_invariants)]
        same_structure = options.pop("return_same_structure", True)
        _, state = loop(counted_cond, counted_body, [tf.constant(0, tf.int64), list(loop_vars)], invariants, **options)
        if not same_structure and len(flat := tf.nest.flatten(state, expand_composites=True)) == 1:
            return flat[0]
        return tf.nest.pack_sequence_as(loop_vars, tf.nest.flatten(state))


def _fits(result: Any, state: Any) -> bool:
    """Say whether a body's result has an entry for each loop variable, rather than being the only one."""
    return len(state) != 1 or len(result) == 1
