"""The private parts of Keras 3 that a rehearsal needs."""

from typing import Any

from tpuready.records.gaps import GapCode
from tpuready.rehearsal.frameworks.keras import abridging, hollow
from tpuready.rehearsal.frameworks.keras.backends import Backends
from tpuready.rehearsal.frameworks.keras.calls import Calls
from tpuready.rehearsal.frameworks.keras.layers import Layers
from tpuready.rehearsal.session import Session


def install(session: Session, keras: Any) -> None:
    """Patch Keras 3, right after its import."""
    if not keras.__version__.startswith("3."):
        raise ImportError("it needs Keras 3, or tf_keras for Keras 2 programs")
    name = keras.backend.backend()
    if (load := session.part(Backends).loaders.get(name)) is None:
        known = " and ".join(sorted(session.frameworks.values(), reverse=True))
        session.give_up(GapCode.UNSUPPORTED_VERSION, f"Keras runs on {name} here, and tpuready checks {known}")
    keras.config.disable_traceback_filtering()
    calls, backend = session.part(Calls), load()
    calls.install(keras.Model, keras.callbacks, keras.tree.map_structure)
    session.part(Layers).install(keras.Layer)
    hollow.install(session, keras)
    session.patcher.expect(keras.Layer, "symbolic_call", optional=True)
    session.patcher.expect(keras.Model, "_symbolic_build", optional=True)

    @session.patcher.around(backend.install(keras), "__init__")
    def _(initialize: Any, iterator: Any, *args: Any, **kwargs: Any) -> None:
        initialize(iterator, *args, **kwargs)
        if not (call := calls.current):
            return
        data = _data_of(keras, iterator)
        if (kept := backend.abridge(call, data, iterator)) and not data.is_whole:
            iterator.steps_per_epoch, iterator._num_batches = None, len(kept)


def _data_of(keras: Any, iterator: Any) -> abridging.Data:
    adapter = iterator.data_adapter
    data = abridging.Data(iterator.steps_per_epoch or None, adapter.num_batches, restarts="when spent")
    if hasattr(adapter, "py_dataset"):
        source = adapter.py_dataset
        data.rest = lambda: [adapter._standardize_batch(source[source.num_batches - 1])]
    elif hasattr(adapter, "_inputs"):
        inputs = keras.tree.lists_to_tuples(adapter._inputs)
        data.rest = lambda: abridging.rest_of_arrays(inputs, adapter.batch_size, keras.tree.map_structure)
    return data
