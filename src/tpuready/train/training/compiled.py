"""Refusing a model that brings a way of training of its own, which the trainer would pass over."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import keras

from tpuready.records.errors import UsageError
from tpuready.train.training.models import is_stock

TRAINING_METHODS = ("train_step", "test_step", "compute_loss", "compute_loss_and_updates", "compute_metrics")


class Given(NamedTuple):
    """Which of its arguments a trainer was given."""

    objective: bool
    optimizer: bool
    metrics: bool


def refuse_own_methods(model: Any, names: Iterable[str]) -> None:
    """Refuse a model that has replaced one of these methods of `keras.Model`."""
    for name in names:
        if isinstance(model, keras.Model) and hasattr(model, name) and not is_stock(getattr(model, name)):
            raise UsageError(
                f"the model {model.name} has a {name} of its own, which Trainer would not run; write it as an "
                "objective and pass the inner models or layers, or use the model's own fit"
            )


def refuse_compiled_settings(model: Any, given: Given) -> None:
    """Refuse a model that was compiled with a setting for which the trainer was given nothing in its place."""
    if not getattr(model, "compiled", False):
        return
    compiled = model._compile_config.config
    if compiled.get("loss_weights") is not None and not given.objective:
        raise _unused(model, "loss_weights", "apply them in an objective")
    if model.optimizer is not None and not given.optimizer and not _is_default(model.optimizer):
        raise _unused(model, "an optimizer", "pass optimizer=model.optimizer, or another one")
    if (compiled.get("metrics") or compiled.get("weighted_metrics")) and not given.metrics:
        raise _unused(model, "metrics", "pass them as metrics=, or metrics=[] for none")


def _is_default(optimizer: Any) -> bool:
    default = keras.optimizers.Adam(name=optimizer.name)
    is_new = type(optimizer) is type(default) and not int(optimizer.iterations.numpy())
    return is_new and optimizer.get_config() == default.get_config()


def _unused(model: Any, what: str, remedy: str) -> UsageError:
    return UsageError(f"the model {model.name} was compiled with {what}, which Trainer would not use; {remedy}")
