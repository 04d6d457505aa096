"""`fit`, `evaluate` and `predict`: run two epochs and a few batches, and return results of the full length."""

import contextlib
import inspect
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass
from typing import Any

from tpuready.records.observations import Stack
from tpuready.rehearsal import channel, frames, loops
from tpuready.rehearsal.patching import around

_EPOCHS = 2
_STEP_NAMES = {"fit": "train_step", "evaluate": "test_step", "predict": "predict_step"}


@dataclass
class Call:
    """A call of Keras's own loop that is under way."""

    method: str
    model: Any
    stack: Stack
    epochs: int = 1
    last_epoch: tuple[int, int] | None = None
    """The number of the last epoch that runs, and the number that callbacks are told."""
    feeds: int = 0
    rows: tuple[int, int] | None = None
    """How many rows are fed, and how many the real call would feed."""

    @property
    def step_name(self) -> str:
        return _STEP_NAMES[self.method]


_calls: list[Call] = []


def current() -> Call | None:
    """Return the innermost call."""
    return _calls[-1] if _calls else None


@contextlib.contextmanager
def _calling(method: str, model: Any) -> Iterator[Call]:
    _calls.append(Call(method, model, frames.stack()))
    try:
        yield _calls[-1]
    finally:
        _calls.pop()


def install(model_class: type, callback_list: type, map_structure: Callable[..., Any]) -> None:
    """Patch one version of Keras."""

    @around(model_class, "fit")
    def _(fit: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
        with _calling("fit", model) as call:
            try:
                given = inspect.signature(fit).bind(model, *args, **kwargs)
            except TypeError:
                return fit(model, *args, **kwargs)
            history = _short_fit(fit, given, call)
        loops.stepped()
        return history

    @around(model_class, "evaluate")
    def _(evaluate: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
        with _calling("evaluate", model):
            return evaluate(model, *args, **kwargs)

    @around(model_class, "predict")
    def _(predict: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
        with _calling("predict", model) as call:
            outputs = predict(model, *args, **kwargs)
        rows = call.rows
        return map_structure(lambda output: _lengthened(output, *rows), outputs) if rows else outputs

    for event in ("on_epoch_begin", "on_epoch_end"):
        around(callback_list, event)(_with_real_epoch)


def _with_real_epoch(event: Any, callbacks: Any, epoch: int, *args: Any, **kwargs: Any) -> Any:
    call = current()
    if call and call.last_epoch and epoch == call.last_epoch[0]:
        epoch = call.last_epoch[1]
    return event(callbacks, epoch, *args, **kwargs)


def _short_fit(fit: Any, given: inspect.BoundArguments, call: Call) -> Any:
    """Run the first and the last epoch, since callbacks that save or schedule care most about those."""
    arguments = given.arguments
    try:
        epochs = range(arguments.get("initial_epoch", 0), arguments.get("epochs", 1))
    except TypeError:
        return fit(*given.args, **given.kwargs)
    call.epochs = len(epochs)
    if len(epochs) <= _EPOCHS:
        return fit(*given.args, **given.kwargs)
    channel.gap("cut", f"fit ran {_EPOCHS} of its {len(epochs):,} epochs{place(call)}", "cut")
    frequency = arguments.get("validation_freq", 1)
    if isinstance(frequency, Container):
        validations = sum(epoch + 1 in frequency for epoch in epochs)
    else:
        validations = epochs.stop // frequency - epochs.start // frequency
    arguments["epochs"] = epochs.start + _EPOCHS
    if validations:
        arguments["validation_freq"] = 1
    call.last_epoch = (epochs.start + _EPOCHS - 1, epochs[-1])
    history = fit(*given.args, **given.kwargs)
    if len(getattr(history, "epoch", ())) == _EPOCHS:
        history.epoch = list(epochs)
        history.params["epochs"] = epochs.stop
        for name, values in history.history.items():
            length = validations if name.startswith("val_") else len(epochs)
            values[:] = (values + values[-1:] * length)[:length]
    return history


def place(call: Call) -> str:
    """Return ` at train.py:12` for a message."""
    return f" at {call.stack[-1]}" if call.stack else ""


def _lengthened(output: Any, fed: int, real: int) -> Any:
    import numpy as np

    if not isinstance(output, np.ndarray) or not output.ndim or not fed or fed == real or len(output) % fed:
        return output
    return output[np.arange(real * (len(output) // fed)) % len(output)]
