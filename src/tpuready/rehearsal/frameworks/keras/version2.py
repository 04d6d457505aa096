"""The private parts of `tf_keras` that a rehearsal needs."""

from typing import Any

from tpuready.rehearsal.frameworks.keras import abridging
from tpuready.rehearsal.frameworks.keras.backends import KERAS_2, Backends
from tpuready.rehearsal.frameworks.keras.calls import Calls
from tpuready.rehearsal.frameworks.keras.layers import Layers
from tpuready.rehearsal.session import Session


def install(session: Session, keras: Any) -> None:
    """Patch `tf_keras`, right after its import."""
    from tensorflow.python.util import nest
    from tf_keras.src.engine import data_adapter

    calls, backend = session.part(Calls), session.part(Backends).loaders[KERAS_2]()
    calls.install(keras.Model, keras.callbacks, nest.map_structure)
    session.part(Layers).install(keras.layers.Layer)
    session.patcher.expect(keras.layers.Layer, "_functional_construction_call", optional=True)

    @session.patcher.around(backend.install(keras), "__init__")
    def _(initialize: Any, handler: Any, *args: Any, **kwargs: Any) -> None:
        initialize(handler, *args, **kwargs)
        if not (call := calls.current):
            return
        adapter, steps = handler._adapter, handler._steps_per_epoch
        data = abridging.Data(steps if steps and steps > 0 else None, adapter.get_size())
        if isinstance(adapter, data_adapter.DatasetAdapter):
            data.restarts = "when one epoch" if hasattr(adapter.get_dataset(), "_variant_tensor") else "never"
        elif data.length is not None:
            data.restarts = "every epoch"
            if not kwargs.get("class_weight"):
                data.rest = lambda: _rest(adapter, data_adapter, nest, kwargs)
        if (kept := backend.abridge(call, data, handler)) and not data.is_whole:
            handler._inferred_steps = handler._steps_per_epoch = len(kept)
            adapter.should_recreate_iterator = lambda: True


def _rest(adapter: Any, data_adapter: Any, nest: Any, given: dict[str, Any]) -> list[Any]:
    if (sequence := getattr(adapter, "_keras_sequence", None)) is not None:
        return [adapter._standardize_batch(sequence[len(sequence) - 1])]
    parts = data_adapter._process_tensorlike((given["x"], given.get("y"), given.get("sample_weight")))
    inputs = data_adapter.pack_x_y_sample_weight(*parts)
    return abridging.rest_of_arrays(inputs, adapter.batch_size(), nest.map_structure)
