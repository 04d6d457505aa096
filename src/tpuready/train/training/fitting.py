"""The training loop: epochs, validation, callbacks, checkpoints and resuming."""

import itertools
import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

from tpuready.records.errors import UsageError
from tpuready.train.images.folder import Inventory
from tpuready.train.training.callbacks import Callbacks, plain
from tpuready.train.training.checkpoints import Checkpoint, Checkpoints, Position
from tpuready.train.training.engine import Engine
from tpuready.train.training.hosts import on_first_host, share
from tpuready.train.training.lost_images import record
from tpuready.train.training.rows import Rows, with_class_weights
from tpuready.train.training.runner import Result
from tpuready.train.training.settings import require_same
from tpuready.train.training.sources import Source


@dataclass(frozen=True)
class FitArguments:
    """The arguments of one call of `fit`."""

    source: Source
    initial_epoch: int
    epochs: int
    steps_per_epoch: int | None
    steps_per_execution: int
    first_pass: int
    """The pass over the data that epoch 0 reads."""
    class_weight: Mapping[int, float] | None
    validation: Source | None
    validation_steps: int | None
    checkpoints: Checkpoints | None
    checkpoint_every: int | None
    settings: dict[str, Any]
    images: Inventory | None = None
    """The files that the run begins with, if it reads an ImageFolder."""


class Fitting:
    """One call of `fit`."""

    def __init__(self, engine: Engine, arguments: FitArguments, callbacks: Callbacks) -> None:
        self._engine, self._arguments, self._callbacks = engine, arguments, callbacks
        self._position = Position(epoch=arguments.initial_epoch, step=engine.steps)
        self._saved_step: int | None = None
        self._unchecked: tuple[Result, Sequence[Rows], int, int] | None = None

    def run(self) -> Any:
        """Train, and return the Keras `History`."""
        engine, callbacks = self._engine, self._callbacks
        with ExitStack() as stack:
            resumed = self._resume(stack)
            callbacks.hooks.on_train_begin()
            callbacks.bar.on_train_begin()
            history = callbacks.model.history
            if resumed is not None:
                callbacks.restore(resumed.callbacks, resumed.arrays)
                first = self._position.epoch - len(self._position.history)
                for epoch, logs in enumerate(self._position.history, first):
                    history.on_epoch_end(epoch, logs)
            for epoch in range(self._position.epoch, 0 if self._position.stopped else self._arguments.epochs):
                self._epoch(epoch, resumed if self._position.batch else None)
                if self._position.stopped:
                    break
        for name, optimizer in engine.models.optimizers.items():
            optimizer.finalize_variable_values(engine.models.trained_by(name))
        callbacks.hooks.on_train_end(self._position.history[-1] if self._position.history else {})
        return history

    def _epoch(self, epoch: int, begun: Checkpoint | None) -> None:
        engine, arguments, callbacks = self._engine, self._arguments, self._callbacks
        callbacks.hooks.on_epoch_begin(epoch)
        callbacks.bar.on_epoch_begin(epoch)
        totals = engine.zero
        if begun is not None:
            self._load(begun)  # Again: this epoch's change of the learning rate is in the checkpoint already.
            totals = engine.runner.place(begun.arrays["totals"])
        engine.runner.read_variables()
        try:
            logs = self._steps(epoch, totals)
        finally:
            engine.runner.write_variables()
        if arguments.validation is not None:
            found = engine.evaluate(arguments.validation, arguments.validation_steps, callbacks)
            if not math.isfinite(found["loss"]):
                raise self._stopped(f"step {engine.steps}: 'val_loss' is not finite")
            logs |= {f"val_{name}": value for name, value in found.items()}
        callbacks.hooks.on_epoch_end(epoch, logs)
        callbacks.bar.on_epoch_end(epoch, logs)
        # From History, because callbacks add to a copy of the logs.
        logs = {name: plain(values[-1]) for name, values in callbacks.model.history.history.items()}
        stopped = share(engine.hardware, bool(callbacks.model.stop_training))
        self._position = Position(epoch + 1, 0, engine.steps, stopped, [*self._position.history, logs])
        self._save(self._position, engine.zero)

    def _steps(self, epoch: int, totals: Any) -> dict[str, Any]:
        engine, arguments, callbacks = self._engine, self._arguments, self._callbacks
        watched, due = callbacks.watch_batches("train"), self._next_save()
        for first, group, more in self._groups(epoch):
            last, before = first + len(group) - 1, engine.steps
            if watched:
                callbacks.hooks.on_train_batch_begin(first)
                engine.runner.read_variables()
            result = engine.train(group, arguments.steps_per_execution, totals)
            totals = result.totals
            # Checking a step only after the next has started keeps the device busy.
            self._check()
            self._unchecked = result, group, before, last
            if watched:
                self._check()
                engine.runner.write_variables()
                callbacks.hooks.on_train_batch_end(last, engine.logs(result.logs))
                if callbacks.model.stop_training:
                    break
            if more and engine.steps >= due:
                self._check()
                engine.runner.write_variables()
                batch = last + 1 if arguments.source.resumable else 0
                self._save(replace(self._position, epoch=epoch, batch=batch, step=engine.steps), totals)
                due = self._next_save()
        self._check()
        return engine.logs(result.logs)

    def _groups(self, epoch: int) -> Iterator[tuple[int, list[Rows], bool]]:
        """Yield the batches of each dispatch, with the first one's number and whether the epoch is known to go on."""
        arguments, start = self._arguments, self._position.batch
        batches = arguments.source.epoch(arguments.first_pass + epoch, start, arguments.steps_per_epoch)
        if (class_weight := arguments.class_weight) is not None:
            batches = (with_class_weights(rows, class_weight) for rows in batches)
        length = arguments.steps_per_epoch or arguments.source.length or math.inf
        groups = iter(lambda: list(itertools.islice(batches, arguments.steps_per_execution)), [])
        numbered = zip(itertools.count(start, arguments.steps_per_execution), groups, strict=False)
        return ((first, group, first + len(group) < length) for first, group in numbered)

    def _check(self) -> None:
        """Wait for the steps not yet checked, and show them."""
        if self._unchecked is None:
            return
        (result, group, before, last), self._unchecked = self._unchecked, None
        try:
            self._engine.require_finite(result, group, before)
        except FloatingPointError as error:
            raise self._stopped(str(error)) from None
        shown = self._engine.logs(result.logs) if self._callbacks.verbose == 1 else None
        self._callbacks.bar.on_train_batch_end(last, shown)

    def _stopped(self, problem: str) -> FloatingPointError:
        checkpoints = self._arguments.checkpoints
        if checkpoints is not None and self._saved_step is not None:
            problem += f"; the last good checkpoint, of step {self._saved_step}, is in {checkpoints.folder}"
        return FloatingPointError(problem)

    def _next_save(self) -> float:
        every = self._arguments.checkpoint_every
        return math.inf if every is None else (self._engine.steps // every + 1) * every

    def _save(self, position: Position, totals: Any) -> None:
        if self._arguments.checkpoints is None:
            return
        self._saved_step = position.step
        if self._engine.hardware.host == 0:
            counters, arrays = self._callbacks.state()
            arrays |= {group: [v.numpy() for v in variables] for group, variables in self._variables().items()}
            self._arguments.checkpoints.save(
                Checkpoint(self._arguments.settings, position, arrays | {"totals": totals}, counters)
            )

    def _resume(self, stack: ExitStack) -> Checkpoint | None:
        """Load the newest checkpoint, if there is one. Only host 0 reads, so hosts need share no disk."""
        engine, arguments = self._engine, self._arguments
        if (checkpoints := arguments.checkpoints) is None:
            return None

        def claim() -> Checkpoint | None:
            stack.enter_context(checkpoints.claimed())
            found = checkpoints.latest()
            if found is not None:
                require_same(found.settings, arguments.settings, checkpoints.folder)
                if (found.position.epoch, found.position.batch) > (arguments.epochs, 0):
                    raise UsageError(f"the run in {checkpoints.folder} is already past epoch {arguments.epochs}")
            if arguments.images is not None:
                record(checkpoints, arguments.images)
            return found

        found = on_first_host(engine.hardware, claim)
        if found is None:
            return None
        position = found.position
        self._load(found)
        self._position = position
        self._saved_step = engine.steps = position.step
        if self._callbacks.verbose:
            print(f"tpuready: resuming after step {position.step}", file=sys.stderr)
        return found

    def _load(self, checkpoint: Checkpoint) -> None:
        for group, variables in self._variables().items():
            for variable, value in zip(variables, checkpoint.arrays[group], strict=True):
                variable.assign(value.astype(variable.dtype))

    def _variables(self) -> dict[str, list[Any]]:
        return {"models": self._engine.models.variables, "optimizers": self._engine.models.slots()}


Plan = FitArguments  # its name in release 0.1.0
