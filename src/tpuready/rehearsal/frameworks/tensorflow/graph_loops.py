"""Cutting short the loops inside a `tf.function` that hold a step.

Such a loop runs until its time is used up. Its later turns are cheap, since the step then repeats earlier outputs,
so it reaches the last batch of small data and ends on endless data.
"""

import sys
import time
import weakref
from typing import Any

import tensorflow as tf
from tensorflow.python.ops import while_v2

from tpuready.records.findings import Location
from tpuready.rehearsal import channel, frames, loops, sampling
from tpuready.rehearsal.frameworks.tensorflow import tracing
from tpuready.rehearsal.patching import around

_SECONDS = 2.0
_with_steps: weakref.WeakSet[Any] = weakref.WeakSet()


def mark_step() -> None:
    """Note that the graph being built, and so each graph around it, holds a step."""
    graph = tf.compat.v1.get_default_graph()
    while getattr(graph, "building_function", False) and graph not in _with_steps:
        _with_steps.add(graph)
        graph = graph.outer_graph


def holds_step(graph: Any) -> bool:
    return graph in _with_steps


class _Clock:
    """The time that one loop has had beyond its first turns, over all entries into it."""

    def __init__(self, place: Location | None) -> None:
        self._place = place
        self._spent = 0.0
        self._last = 0.0

    def __call__(self, turn: int) -> Any:
        now = time.monotonic()
        self._spent += now - self._last if turn > sampling.HEAD else 0
        self._last = now
        if turn > sampling.HEAD and self._spent > _SECONDS:
            loops.say_cut(self._place)
            channel.gap("last-batch", f"the loop at {self._place} did not reach its end in the time allowed for it")
            return -1
        return turn


def _is_users_loop() -> bool:
    for frame in frames.outwards(sys._getframe(3)):
        if not frame.f_globals.get("__name__", "").startswith(("tensorflow.", "tpuready.rehearsal")):
            return frames.locate(frame) is not None
    return False


def install() -> None:
    """Give each of the user's graph loops a count of turns, which becomes negative when it must stop."""

    @around(while_v2, "while_loop")
    def _(loop: Any, cond: Any, body: Any, loop_vars: Any, shape_invariants: Any = None, **options: Any) -> Any:
        if tracing.current() or not isinstance(loop_vars, list | tuple) or not _is_users_loop():
            return loop(cond, body, loop_vars, shape_invariants, **options)
        clock = _Clock(frames.here())

        def counted_cond(turn: Any, state: Any) -> Any:
            return tf.logical_and(turn >= 0, tf.reshape(cond(*state), ()))

        def counted_body(turn: Any, state: Any) -> list[Any]:
            result = body(*state)
            result = result if isinstance(result, list | tuple) and _fits(result, state) else [result]
            if holds_step(tf.compat.v1.get_default_graph()):
                turn = tf.reshape(tf.numpy_function(clock, [turn + 1], tf.int64), ())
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
