"""The environment variables that steer JAX and Keras. They are read on import, so this is installed before it."""

import importlib.util
import os
from typing import Any

from tpuready.importhooks import after_import
from tpuready.records.observations import Stack
from tpuready.rehearsal import channel, frames
from tpuready.rehearsal.patching import around

_WATCHED = ("JAX_PLATFORMS", "JAX_PLATFORM_NAME", "KERAS_BACKEND")

written: dict[str, Stack] = {}
"""Where the program itself set each variable. The rehearsal's own `JAX_PLATFORMS=cpu` says nothing about it."""


def install(module: Any) -> None:
    """Watch the program's writes to the environment, and let Keras use JAX where it has no TensorFlow."""
    if "KERAS_BACKEND" not in os.environ and importlib.util.find_spec("tensorflow") is None:
        os.environ["KERAS_BACKEND"] = "jax"
        after_import("keras", _say_backend)

    @around(module, "putenv")
    def _(put: Any, name: Any, value: Any) -> None:
        put(name, value)
        if (text := os.fsdecode(name)) in _WATCHED:
            written[text] = frames.stack()


def _say_backend(keras: Any) -> None:
    if "KERAS_BACKEND" not in written:
        message = "TensorFlow is not installed, so Keras ran on JAX; set KERAS_BACKEND=jax on the TPU machine too"
        channel.gap("backend", message)
