"""The private parts of Keras 3 that a rehearsal needs."""

from collections.abc import Callable, Iterator
from typing import Any

from tpuready.rehearsal import channel, frames, sampling
from tpuready.rehearsal.frameworks.keras import abridging, calls, layers, updates
from tpuready.rehearsal.patching import around


class _Abridged:
    """A data adapter that has only the chosen batches."""

    def __init__(self, adapter: Any, batches: list[Any]) -> None:
        self._adapter = adapter
        self._batches = batches
        self.num_batches = len(batches)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._adapter, name)

    def get_jax_iterator(self, super_batch: int | None = None) -> Iterator[Any]:
        import jax.numpy as jnp
        from keras.src.trainers.data_adapters import data_adapter_utils

        iterator = data_adapter_utils.get_jax_iterator(batch for (batch,) in self._batches)
        if super_batch:
            return data_adapter_utils.super_batch_iterator(iterator, super_batch, stack_fn=jnp.stack)
        return iterator


def install(keras: Any) -> None:
    """Patch Keras 3, right after its import."""
    if not keras.__version__.startswith("3."):
        raise ImportError("it needs Keras 3, or tf_keras for Keras 2 programs")
    backend = keras.backend.backend()
    if backend not in ("tensorflow", "jax"):
        channel.give_up("unsupported-version", f"Keras runs on {backend} here, and tpuready checks TensorFlow and JAX")
    keras.config.disable_traceback_filtering()
    calls.install(keras.Model, keras.callbacks.CallbackList, keras.tree.map_structure)
    layers.install(keras.Layer)
    if backend == "tensorflow":
        from keras.src.backend.tensorflow.trainer import TFEpochIterator

        _watch_optimizers(keras)
        around(TFEpochIterator, "__init__")(_abridging(keras, _abridge_distributed))
    else:
        from keras.src.backend.jax.trainer import JAXEpochIterator

        from tpuready.rehearsal.frameworks.jax import feeds

        feeds.install(keras.layers.Layer)
        around(JAXEpochIterator, "__init__")(_abridging(keras, _abridge_arrays))


def _watch_optimizers(keras: Any) -> None:
    def apply(original: Any, optimizer: Any, grads: Any, trainable_variables: Any = None) -> Any:
        variables = list(optimizer._trainable_variables if trainable_variables is None else trainable_variables)
        with updates.announced(updates.Update(grads, [getattr(each, "value", each) for each in variables])):
            return original(optimizer, grads, None if trainable_variables is None else variables)

    around(keras.Optimizer, "apply")(apply)
    around(keras.optimizers.LossScaleOptimizer, "apply")(apply)

    @around(keras.Optimizer, "__init__")
    def _(initialize: Any, optimizer: Any, *args: Any, **kwargs: Any) -> None:
        initialize(optimizer, *args, **kwargs)
        layers.made_at[optimizer] = frames.here()

    @around(keras.Optimizer, "_clip_gradients")
    def _(clip: Any, optimizer: Any, grads: Any) -> Any:
        clipped = clip(optimizer, grads)
        if optimizer.clipnorm or optimizer.global_clipnorm or optimizer.clipvalue:
            with updates.announced(updates.Update(clipped, (), clipped=True, made_at=layers.made_at.get(optimizer))):
                pass
        return clipped


def _abridging(keras: Any, abridge: Callable[[calls.Call, abridging.Data, Any], list[Any]]) -> Any:
    def initialize(original: Any, iterator: Any, *args: Any, **kwargs: Any) -> None:
        original(iterator, *args, **kwargs)
        if call := calls.current():
            adapter = iterator.data_adapter
            data = abridging.Data(iterator.steps_per_epoch or None, adapter.num_batches, restarts="when spent")
            if hasattr(adapter, "py_dataset"):
                source = adapter.py_dataset
                data.rest = lambda: [adapter._standardize_batch(source[source.num_batches - 1])]
            elif hasattr(adapter, "_inputs"):
                inputs = keras.tree.lists_to_tuples(adapter._inputs)
                data.rest = lambda: abridging.rest_of_arrays(inputs, adapter.batch_size, keras.tree.map_structure)
            if kept := abridge(call, data, iterator):
                iterator.data_adapter = _Abridged(adapter, kept)
                iterator.steps_per_epoch, iterator._num_batches = None, len(kept)

    return initialize


def _abridge_distributed(call: calls.Call, data: abridging.Data, iterator: Any) -> list[Any]:
    from tpuready.rehearsal.frameworks.tensorflow import batches

    iterator._distributed_dataset, kept = batches.abridged(call, data, iterator._distributed_dataset)
    return kept


def _abridge_arrays(call: calls.Call, data: abridging.Data, iterator: Any) -> list[Any]:
    from tpuready.rehearsal.frameworks.jax import feeds

    adapter = iterator.data_adapter
    if hasattr(getattr(adapter, "_dataset", None), "element_spec"):
        from tpuready.rehearsal.frameworks.tensorflow import batches

        batches.describe(data, adapter._dataset)
        data.feed = feeds.remember(call, adapter._dataset)
    kept = abridging.abridge(call, data, ([batch] for batch in adapter.get_numpy_iterator()), lambda batch: [batch])

    step, distributed = feeds.step_of(call, data.feed), iterator._get_iterator

    def place(batch: Any) -> None:
        chosen, iterator.data_adapter = iterator.data_adapter, _Abridged(adapter, [batch])
        try:
            next(distributed())
        finally:
            iterator.data_adapter = chosen

    def on_first_use() -> Any:
        """Keras lays a batch out when it reads it, and by then another distribution may be in force."""
        del iterator._get_iterator
        kept[:] = feeds.divisible(step, kept, place, arrays=hasattr(adapter, "_inputs"))
        if call.rows:
            call.rows = (sum(map(sampling.rows_of, kept)), call.rows[1])
        return distributed()

    iterator._get_iterator = on_first_use
    return kept
