"""`fit`, `evaluate` and `predict`: run two epochs and a few batches, and return results of the full length."""

import contextlib
import inspect
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field
from typing import Any

from tpuready.records.gaps import GapCode
from tpuready.records.observations import Feed, Stack
from tpuready.records.tensors import Stage
from tpuready.rehearsal.frameworks.keras.rare_turns import RareBatches, RareEpochs
from tpuready.rehearsal.loops import Loops
from tpuready.rehearsal.session import Part, Session
from tpuready.rehearsal.tally import Tally

_EPOCHS = 2
_STEP_NAMES = {"fit": "train_step", "evaluate": "test_step", "predict": "predict_step"}


@dataclass
class Call:
    """A call of Keras's own loop that is under way."""

    method: str
    model: Any
    stack: Stack
    epochs: int = 1
    validations: int = 1
    plan: dict[str, int | None] = field(default_factory=dict)
    """How often the real call runs the step of each name, where that is known."""
    last_epoch: tuple[int, int] | None = None
    """The number of the last epoch that runs, and the number that callbacks are told."""
    rare_epochs: RareEpochs | None = None
    rare_batches: RareBatches | None = None
    """Set until the end of the first epoch."""
    batches: int | None = None
    """How many batches an epoch of the real call trains on."""
    feeds: int = 0
    rows: tuple[int, int] | None = None
    """How many rows are fed, and how many the real call would feed."""
    feed: Feed | None = None
    """The latest tf.data pipeline, where the backend does not learn of it otherwise."""
    feed_stages: tuple[Stage, ...] = ()

    @property
    def place(self) -> str:
        """` at train.py:12`, for a message."""
        return f" at {self.stack[-1]}" if self.stack else ""

    @property
    def step_name(self) -> str:
        return _STEP_NAMES[self.method]


class Calls(Part):
    """The calls that are under way."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._calls: list[Call] = []

    @property
    def current(self) -> Call | None:
        """The innermost call."""
        return self._calls[-1] if self._calls else None

    def install(self, model_class: type, callback_list: type, map_structure: Callable[..., Any]) -> None:
        """Patch one version of Keras."""
        around = self._session.patcher.around

        @around(model_class, "fit")
        def _(fit: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
            with self._calling("fit", model) as call:
                call.rare_batches = RareBatches(self._session)
                try:
                    given = inspect.signature(fit).bind(model, *args, **kwargs)
                except TypeError:
                    return fit(model, *args, **kwargs)
                history = _short_fit(self._session, fit, given, call)
            self._session.part(Loops).stepped()
            return history

        @around(model_class, "evaluate")
        def _(evaluate: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
            with self._calling("evaluate", model):
                return evaluate(model, *args, **kwargs)

        @around(model_class, "predict")
        def _(predict: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
            with self._calling("predict", model) as call:
                outputs = predict(model, *args, **kwargs)
            rows = call.rows
            return map_structure(lambda output: _lengthened(output, *rows), outputs) if rows else outputs

        for event in ("on_epoch_begin", "on_epoch_end"):
            around(callback_list, event)(self._with_real_epoch)
        for event in ("on_train_batch_begin", "on_train_batch_end"):
            around(callback_list, event)(self._with_batch_watched)

    @contextlib.contextmanager
    def _calling(self, method: str, model: Any) -> Iterator[Call]:
        self._calls.append(call := Call(method, model, self._session.code.stack()))
        try:
            with self._session.part(Tally).planned(call.stack, call.plan):
                yield call
        finally:
            self._calls.pop()

    def _with_batch_watched(self, event: Any, callbacks: Any, batch: int, logs: Any = None) -> None:
        rare = self.current and self.current.rare_batches
        with rare.watching() if rare else contextlib.nullcontext():
            event(callbacks, batch, logs)
        if rare and event.__name__ == "on_train_batch_end":
            rare.ended(logs)

    def _with_real_epoch(self, event: Any, callbacks: Any, epoch: int, logs: Any = None) -> None:
        call = self.current
        if call and call.rare_batches and call.batches and event.__name__ == "on_epoch_end":
            rare, call.rare_batches = call.rare_batches, None
            has_stopped = call.model.stop_training
            rare.visit(callbacks.callbacks, call.batches, call.epochs)
            call.model.stop_training = has_stopped
        if not call or not call.last_epoch or not call.rare_epochs:
            event(callbacks, epoch, logs)
        elif epoch == call.last_epoch[0]:
            event(callbacks, call.last_epoch[1], logs)
        else:
            with call.rare_epochs.watching():
                event(callbacks, epoch, logs)
            if event.__name__ == "on_epoch_end" and not call.model.stop_training:
                call.rare_epochs.visit(callbacks.callbacks, logs or {})
                call.model.stop_training = False  # logs that do not improve are no reason to stop


def _short_fit(session: Session, fit: Any, given: inspect.BoundArguments, call: Call) -> Any:
    """Run the first and the last epoch, since callbacks that save or schedule care most about those."""
    arguments = given.arguments
    try:
        epochs = range(arguments.get("initial_epoch", 0), arguments.get("epochs", 1))
    except TypeError:
        return fit(*given.args, **given.kwargs)
    call.epochs = call.validations = len(epochs)
    if len(epochs) <= _EPOCHS:
        return fit(*given.args, **given.kwargs)
    session.gap(GapCode.CUT, f"fit ran {_EPOCHS} of its {len(epochs):,} epochs{call.place}", "cut")
    frequency = arguments.get("validation_freq", 1)
    if isinstance(frequency, Container):
        validations = sum(epoch + 1 in frequency for epoch in epochs)
    else:
        validations = epochs.stop // frequency - epochs.start // frequency
    call.validations = validations
    arguments["epochs"] = epochs.start + _EPOCHS
    if validations:
        arguments["validation_freq"] = 1
    call.last_epoch = (epochs.start + _EPOCHS - 1, epochs[-1])
    call.rare_epochs = RareEpochs(session, epochs)
    history = fit(*given.args, **given.kwargs)
    if len(getattr(history, "epoch", ())) == _EPOCHS:
        history.epoch = list(epochs)
        history.params["epochs"] = epochs.stop
        for name, values in history.history.items():
            length = validations if name.startswith("val_") else len(epochs)
            values[:] = (values + values[-1:] * length)[:length]
    return history


def _lengthened(output: Any, fed: int, real: int) -> Any:
    import numpy as np

    if not isinstance(output, np.ndarray) or not output.ndim or not fed or fed == real or len(output) % fed:
        return output
    return output[np.arange(real * (len(output) // fed)) % len(output)]
