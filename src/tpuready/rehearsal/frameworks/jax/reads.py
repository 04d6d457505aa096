"""Noticing when the program waits for a value. A TPU works in order, so it waits for every step before that too."""

import sys
import weakref
from types import FrameType
from typing import Any

import jax

from tpuready.rehearsal import frames
from tpuready.rehearsal.frameworks.callers import Callers
from tpuready.rehearsal.frameworks.jax import internals
from tpuready.rehearsal.session import Session
from tpuready.rehearsal.steps.call import StepCall


def install(session: Session) -> None:
    """Watch the conversions of arrays to Python's values, and `block_until_ready`."""
    callers, patcher, listeners = session.part(Callers), session.patcher, session.hooks.array_read
    latest: set[int] = set()
    ready: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
    """Arrays that were read before, or that an earlier step gave. Reading those lets the latest step go on."""

    def remember(call: StepCall, results: Any) -> None:
        leaves = [leaf for leaf in jax.tree.leaves(results) if isinstance(leaf, internals.ArrayImpl)]
        latest.clear()
        latest.update(map(id, leaves))
        ready.update((id(leaf), leaf) for leaf in leaves)

    def note(value: Any) -> None:
        if callers.is_listening() and (id(value) not in ready or id(value) in latest):
            ready[id(value)] = value
            callers.waited()

    def read(value: Any) -> Any:
        note(value)
        for listener in listeners:
            if (values := listener(value)) is not None:
                return values
        return fetch(value)

    def wait(value: Any) -> Any:
        note(value)
        return block(value)

    session.hooks.step_called.add(remember)
    fetch, block = getattr(*internals.VALUE).fget, internals.ArrayImpl.block_until_ready
    patcher.replace(*internals.VALUE, property(read))
    patcher.replace(internals.ArrayImpl, "block_until_ready", wait)

    @patcher.around(jax, "block_until_ready")
    def _(block_all: Any, x: Any) -> Any:
        if callers.is_listening() and any(id(leaf) in latest for leaf in jax.tree.leaves(x)):
            callers.waited()
        return block_all(x)


def reader() -> FrameType | None:
    """Return the frame that has asked for an array's values. This is for the listeners of `array_read`."""
    return next(frame for frame in frames.outwards(sys._getframe(1)) if frames.module_of(frame) == __name__).f_back
