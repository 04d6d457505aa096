"""`Trainer`: the public face of training."""

import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any

if "keras" not in sys.modules:  # Keras fixes its backend when it is imported, and its own default is TensorFlow.
    os.environ.setdefault("KERAS_BACKEND", "jax")

from tpuready.records.errors import UsageError
from tpuready.train.images import ImageFolder
from tpuready.train.images.arguments import one_of, whole
from tpuready.train.training.callbacks import Callbacks
from tpuready.train.training.checkpoints import Checkpoints
from tpuready.train.training.computation import Computation
from tpuready.train.training.engine import Engine
from tpuready.train.training.fitting import FitArguments, Fitting
from tpuready.train.training.hardware import connected
from tpuready.train.training.hosts import on_first_host
from tpuready.train.training.lost_images import as_begun, stored_images
from tpuready.train.training.metrics import Metrics
from tpuready.train.training.models import Models
from tpuready.train.training.objective import Objective, Supervised
from tpuready.train.training.rows import as_rows, fill, is_image_batch, round_up, unpack
from tpuready.train.training.settings import describe, describe_models
from tpuready.train.training.sources import Reading, Source, as_read, is_arrays, open_source


class Trainer:
    """Trains Keras models on the cores that `connect()` found, with the same result as on one.

    Give either `loss`, a Keras loss for one model, or `objective`, a function of a batch (with `x`, `y`, `training`,
    `seed` and `size`) that returns one loss for each example, or a dict of them. `model` may be a list or a dict of
    models; with a dict of optimizers under the same keys, each minimises the objective's loss of that name. `seed`
    fixes the shuffling and `batch.seed`. `steps_per_execution` training steps go to the device at a time.
    """

    def __init__(
        self,
        model: Any,
        loss: Any = None,
        optimizer: Any = "adam",
        *,
        objective: Objective | None = None,
        metrics: Sequence[Any] = (),
        seed: int = 0,
        steps_per_execution: int = 1,
    ) -> None:
        self.hardware = connected()
        self._seed = whole("seed", seed)
        self._steps_per_execution = whole("steps_per_execution", steps_per_execution, 1)
        if not isinstance(metrics, list | tuple):
            raise UsageError(f"metrics must be a list, not {metrics!r}")
        models = Models(model, optimizer, self._seed)
        if loss is not None and (objective is not None or len(models.members) > 1):
            raise UsageError("give a loss for one model, or else an objective")
        if objective is not None and not callable(objective):
            raise UsageError(f"objective must be a function of a batch, not {objective!r}")
        # Now, because callbacks may change the learning rate later.
        self._described = describe({"optimizer": models.optimizers, "loss": loss or objective, "metrics": metrics})
        objective = objective if loss is None else Supervised(models.members[0], loss)
        self._engine = Engine(Computation(models, objective, Metrics(metrics)), self.hardware)
        self._epochs_run = 0
        self._step_rows = 0

    def fit(
        self,
        x: Any,
        y: Any = None,
        *,
        batch_size: int | None = None,
        epochs: int = 1,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        shuffle: bool = True,
        sample_weight: Any = None,
        class_weight: Mapping[int, float] | None = None,
        validation_data: Any = None,
        validation_steps: int | None = None,
        callbacks: Sequence[Any] | None = None,
        checkpoints: str | os.PathLike[str] | None = None,
        checkpoint_every: int | None = None,
        verbose: int | str = "auto",
    ) -> Any:
        """Train as `keras.Model.fit` does, and return the `History`; `batch_size` counts the rows of all cores.

        With a folder as `checkpoints`, the run is saved after each epoch and every `checkpoint_every` steps, and the
        same call goes on from there. A NaN or an infinity raises `FloatingPointError`.
        """
        whole("epochs", epochs, whole("initial_epoch", initial_epoch))
        if checkpoint_every is not None:
            whole("checkpoint_every", checkpoint_every, 1)
            if checkpoints is None:
                raise UsageError("checkpoint_every needs a folder as checkpoints")
        reading = Reading(self.hardware, batch_size, shuffle, self._seed)
        store = None if checkpoints is None else Checkpoints(checkpoints)
        if store is not None and isinstance(x, ImageFolder):
            stored = on_first_host(self.hardware, lambda: stored_images(store))
            x, validation_data = as_begun(as_read(x, reading), validation_data, stored)
        source = _finite(open_source(x, y, sample_weight, reading), "steps_per_epoch", steps_per_epoch)
        validation = None if validation_data is None else self._validation(validation_data, source, validation_steps)
        self._engine.prepare(source.sample, training=True)
        settings: dict[str, Any] = {}
        if checkpoints is not None:
            models = self._engine.models
            settings = self._described | {
                "backend": self.hardware.backend,
                "seed": self._seed,
                "batch_size": int(source.batch_size),
                "shuffle": bool(shuffle),
                "steps_per_epoch": describe(steps_per_epoch),
                "class_weight": describe(sorted((class_weight or {}).items())),
                "model": describe_models(models.layers(), models.variables),
                "data": source.fingerprint(),
            }
        arguments = FitArguments(
            source=source,
            initial_epoch=initial_epoch,
            epochs=epochs,
            steps_per_epoch=steps_per_epoch,
            steps_per_execution=self._steps_per_execution,
            # Calling `fit` once for each epoch must not repeat one order; a run that can resume counts by itself.
            first_pass=self._epochs_run - initial_epoch if checkpoints is None and self._epochs_run else 0,
            class_weight=class_weight,
            validation=validation,
            validation_steps=validation_steps,
            checkpoints=store,
            checkpoint_every=checkpoint_every,
            settings=settings,
            images=x.inventory() if isinstance(x, ImageFolder) else None,
        )
        hooks = self._callbacks(callbacks, verbose, epochs, steps_per_epoch or source.length)
        history = Fitting(self._engine, arguments, hooks).run()
        self._epochs_run = arguments.first_pass + epochs
        return history

    def evaluate(
        self,
        x: Any,
        y: Any = None,
        *,
        batch_size: int | None = None,
        sample_weight: Any = None,
        steps: int | None = None,
        callbacks: Sequence[Any] | None = None,
        verbose: int | str = 0,
    ) -> dict[str, Any]:
        """Return the mean of each loss, and each metric, over every example exactly once."""
        source = _finite(open_source(x, y, sample_weight, Reading(self.hardware, batch_size)), "steps", steps)
        self._engine.prepare(source.sample, training=False)
        return self._engine.evaluate(source, steps, self._callbacks(callbacks, verbose, 1, steps or source.length))

    def predict(
        self,
        x: Any,
        *,
        model: Any = None,
        batch_size: int | None = None,
        steps: int | None = None,
        callbacks: Sequence[Any] | None = None,
        verbose: int | str = 0,
    ) -> Any:
        """Return NumPy outputs with one row for each example, in order; `model` chooses among several."""
        index = self._engine.models.index_of(model)
        source = _finite(open_source(x, None, None, Reading(self.hardware, batch_size)), "steps", steps)
        hooks = self._callbacks(callbacks, verbose, 1, steps or source.length)
        return self._engine.predict(index, source, steps, hooks)

    def step(self, x: Any, y: Any = None, *, sample_weight: Any = None) -> dict[str, Any]:
        """Take one training step on arrays or a batch of an ImageFolder, and return its losses and metrics.

        A batch no longer than an earlier one is filled to that size, so it compiles nothing new. With several hosts,
        each passes its own rows.
        """
        rows = unpack(x) if is_image_batch(x) else as_rows(x, y, sample_weight)
        if not len(rows.mask):
            raise UsageError("the batch has no rows")
        engine = self._engine
        self._step_rows = max(self._step_rows, round_up(len(rows.mask), self.hardware.cores // self.hardware.hosts))
        filled = fill(rows, self._step_rows)
        engine.prepare(lambda: filled, training=True)
        result = engine.train([filled], 1, engine.zero)
        engine.runner.write_variables()
        engine.require_finite(result, [filled], engine.steps - 1)
        return engine.logs(result.logs)

    def _validation(self, data: Any, training: Source, steps: int | None) -> Source:
        if isinstance(data, list | tuple) and not 1 <= len(data) <= 3:
            raise UsageError("validation_data must be a dataset, x, (x, y) or (x, y, sample_weight)")
        x, y, weight = (*data, None, None)[:3] if isinstance(data, list | tuple) else (data, None, None)
        reading = Reading(self.hardware, training.batch_size if is_arrays(x) else None)
        return _finite(open_source(x, y, weight, reading), "validation_steps", steps)

    def _callbacks(self, listed: Sequence[Any] | None, verbose: int | str, epochs: int, steps: int | None) -> Callbacks:
        one_of("verbose", verbose, ("auto", 0, 1, 2))
        verbose = verbose if self.hardware.host == 0 else 0
        return Callbacks(self._engine.computation, listed, verbose, epochs=epochs, steps=steps)


def _finite(source: Source, name: str, steps: int | None) -> Source:
    if steps is not None:
        whole(name, steps, 1)
    elif source.endless:
        raise UsageError(f"the data never ends, so {name} is needed")
    return source
