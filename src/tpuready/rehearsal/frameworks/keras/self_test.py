"""What the adapter would get wrong, and raise nothing, if Keras 3 or `tf_keras` renamed something."""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from tpuready.rehearsal.frameworks import self_tests
from tpuready.rehearsal.frameworks.keras import internals, version3
from tpuready.rehearsal.frameworks.keras.backends import KERAS_2, Backends
from tpuready.rehearsal.frameworks.keras.layers import Layers
from tpuready.rehearsal.session import Session


def setting(session: Session, keras: Any) -> str | None:
    """Return the backend's name. TensorFlow imports Keras for programs that do not use it."""
    if not session.part(Layers).are_any_made_by(keras):
        return None
    return KERAS_2 if keras.__name__ == KERAS_2 else keras.backend.backend()


def checks(session: Session, keras: Any, seen: list[object]) -> Iterator[tuple[str, bool]]:
    """Yield what must be noticed, and whether it was."""
    settings = sys.modules["tensorflow"].debugging if keras.__name__ == KERAS_2 else keras.config
    settings.disable_traceback_filtering()  # each thread has its own
    layer, rows = keras.layers.Reshape((3,), dtype="float32"), keras.Input((2,))
    failure = self_tests.failure_of(session, lambda: layer(rows))
    yield "the line of a layer", failure.layer is not None and failure.layer.location is not None
    yield "a failure in the making of a model", failure.building
    if keras.__name__ != KERAS_2:
        adapter = internals.get_data_adapter(np.zeros((3, 1)), batch_size=2)
        rest = version3.data_of(keras, adapter, None).rest
        yield "the last batch of arrays", rest is not None and len(rest()[-1][0]) == 1
    yield "a training step", session.part(Backends).loaders[str(setting(session, keras))]().sees_steps(keras, seen)
