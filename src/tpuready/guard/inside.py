"""The guard as the child sees it; in a process that no guard started, nothing here has an effect."""

import functools
import json
import os
import sys

from tpuready.guard import notes, refusals
from tpuready.guard.config import STATE_VARIABLE, State
from tpuready.guard.namespaces import renames
from tpuready.guard.patching import LibraryPatches
from tpuready.guard.view.files import View
from tpuready.patching import Patcher


@functools.cache
def activate() -> None:
    """Install what the guard needs inside the child; call this before the program runs."""
    state, view = _state(), _view()
    if state is None:
        return
    patcher = Patcher()
    if view is None:
        renames.install(patcher)
        return
    from tpuready.guard.view import barriers, native, python_io, subprocesses, tensorflow_io

    patches = LibraryPatches(patcher, functools.partial(leave_note, notes.UNPATCHED))
    python_io.install(view)
    barriers.install(view, patcher, state)
    subprocesses.install(view, state)
    native.install(view, patches)
    tensorflow_io.install(view, patches)
    if sys.platform == "linux" and state.kind == "landlock":
        from tpuready.guard.view import shared_memory

        shared_memory.install(view, patcher)
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=view.after_fork)


def resolve(path: str) -> str:
    """Give a real path as the program sees it."""
    view = _view()
    return path if view is None else view.shadow(os.path.abspath(path))


def original(path: str) -> str:
    """Give the real path of one that the program sees."""
    view = _view()
    return path if view is None else view.logical(path)


def refusal(error: BaseException) -> str | None:
    """Say what the guard refused and what to do, if it caused this exception."""
    state = _state()
    return None if state is None else refusals.explain(error, state)


def leave_note(topic: str, line: str) -> None:
    """Tell the view's other processes, and tpuready."""
    if view := _view():
        notes.add(view.scratch, topic, line)


@functools.cache
def _state() -> State | None:
    text = os.environ.get(STATE_VARIABLE)
    return State(*json.loads(text)) if text else None


@functools.cache
def _view() -> View | None:
    state = _state()
    return None if state is None or state.kind == "namespaces" else View(state.scratch)
