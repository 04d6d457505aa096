"""The training loop: epochs, validation, callbacks, checkpoints and resuming."""

import itertools
import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tpuready.train.supervision import supervisor
from tpuready.train.training.callbacks import Callbacks
from tpuready.train.training.checkpoints import Checkpoint, Position
from tpuready.train.training.engine import Engine
from tpuready.train.training.hosts import share
from tpuready.train.training.reading import Source
from tpuready.train.training.rows import Rows, with_class_weights
from tpuready.train.training.run import Run
from tpuready.train.training.runner import Result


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
    checkpoint_every: int | None

    def steps(self) -> dict[str, int | None]:
        """Return how often each step runs, where that is known."""
        batches = {"train_step": self.steps_per_epoch or self.source.length}
        if self.validation is not None:
            batches["test_step"] = self.validation_steps or self.validation.length
        return {name: count and count * (self.epochs - self.initial_epoch) for name, count in batches.items()}

    def identifying(self) -> dict[str, Any]:
        """Return those that must stay the same for a run to resume, as JSON."""
        return {
            "batch_size": int(self.source.batch_size),
            "steps_per_epoch": self.steps_per_epoch and int(self.steps_per_epoch),
            "validation_steps": self.validation_steps and int(self.validation_steps),
            "class_weight": sorted(pair for pair in (self.class_weight or {}).items() if pair[1] != 1),
        }


class Fitting:
    """One call of `fit`."""

    def __init__(self, engine: Engine, arguments: FitArguments, callbacks: Callbacks, run: Run | None) -> None:
        self._engine, self._arguments, self._callbacks, self._run = engine, arguments, callbacks, run
        self._position = Position(epoch=arguments.initial_epoch, step=engine.steps)
        self._unchecked: tuple[Result, Sequence[Rows], int, int] | None = None

    def run(self, resumed: Checkpoint | None) -> Any:
        """Train, from a checkpoint if one is given, and return the Keras `History`."""
        engine, callbacks, epochs = self._engine, self._callbacks, self._arguments.epochs
        if resumed is not None:
            self._load(resumed)
        elif self._position.epoch == epochs and engine.hardware.host == 0:
            print(f"tpuready: nothing is left to train: epochs and initial_epoch are both {epochs}", file=sys.stderr)
        callbacks.hooks.on_train_begin()
        callbacks.bar.on_train_begin()
        callbacks.states.begin()
        history = callbacks.model.history
        if resumed is not None:
            self._resume(resumed, history)
        remaining = range(self._position.epoch, 0 if self._position.stopped else epochs)
        with supervisor().fitting(self._arguments.steps()):
            for epoch in supervisor().turns("epochs", remaining):
                self._epoch(epoch, resumed if self._position.batch else None)
                if self._position.stopped:
                    break
        if self._position.epoch >= epochs:
            callbacks.states.finish(epochs)
        for name, optimizer in engine.models.optimizers.items():
            optimizer.finalize_variable_values(engine.models.trained_by(name))
        callbacks.hooks.on_train_end(self._position.history[-1] if self._position.history else {})
        return history

    def _resume(self, checkpoint: Checkpoint, history: Any) -> None:
        assert self._run is not None
        arguments, states = self._arguments, self._callbacks.states
        position = self._position = checkpoint.position
        self._engine.steps = position.step
        self._load(checkpoint)  # Again: `on_train_begin` may have set a variable as for a new run.
        states.restore(checkpoint)
        states.replay(checkpoint, self._run.renamed, history)
        if position.epoch < arguments.epochs and not position.stopped:
            done = len(position.history)
            arguments.source.skip(position.epoch - done, done, arguments.steps_per_epoch)

    def _epoch(self, epoch: int, begun: Checkpoint | None) -> None:
        engine, arguments, callbacks = self._engine, self._arguments, self._callbacks
        callbacks.hooks.on_epoch_begin(epoch)
        callbacks.bar.on_epoch_begin(epoch)
        totals = engine.zero
        if begun is not None:
            self._load(begun)  # Again: this epoch's change of the learning rate is in the checkpoint already.
            callbacks.states.restore(begun)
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
        stopped = share(engine.hardware, bool(callbacks.model.stop_training))
        self._position = Position(epoch + 1, 0, engine.steps, stopped, [*self._position.history, callbacks.last.logs])
        self._save(self._position, engine.zero)

    def _steps(self, epoch: int, totals: Any) -> dict[str, Any]:
        engine, arguments, callbacks = self._engine, self._arguments, self._callbacks
        watched, due = callbacks.watch_batches("train"), self._next_save()
        for first, group, real in supervisor().turns("training", self._groups(epoch)):
            if engine.steps >= due:  # Only now is the epoch known to go on.
                self._check()
                engine.runner.write_variables()
                self._save(replace(self._position, epoch=epoch, batch=first, step=engine.steps), totals)
                due = self._next_save()
            last, before = first + len(group) - 1, engine.steps
            if watched:
                callbacks.hooks.on_train_batch_begin(first)
                engine.runner.read_variables()
            result = engine.train(group, arguments.steps_per_execution, totals, real)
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
        self._check()
        return engine.logs(result.logs)

    def _groups(self, epoch: int) -> Iterator[tuple[int, list[Rows], int | None]]:
        """Yield the batches of each dispatch, between the first one's number and what `real_rows` says of them."""
        arguments, start = self._arguments, self._position.batch
        batches = arguments.source.epoch(arguments.first_pass + epoch, start, arguments.steps_per_epoch)
        if (class_weight := arguments.class_weight) is not None:
            batches = (with_class_weights(rows, class_weight) for rows in batches)
        while chunk := list(itertools.islice(batches, arguments.steps_per_execution)):
            for real, alike in itertools.groupby(chunk, partial(self._engine.padding.real_rows, "train")):
                group = list(alike)
                yield start, group, real
                start += len(group)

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
        if self._run is not None and self._run.saved_step is not None:
            problem += f"; the last good checkpoint, of step {self._run.saved_step}, is in {self._run.folder}"
        return FloatingPointError(problem)

    def _next_save(self) -> float:
        every = self._arguments.checkpoint_every
        return math.inf if every is None else (self._engine.steps // every + 1) * every

    def _save(self, position: Position, totals: Any) -> None:
        if self._run is not None:
            self._run.save(position, totals)

    def _load(self, checkpoint: Checkpoint) -> None:
        assert self._run is not None
        self._run.load(checkpoint)
