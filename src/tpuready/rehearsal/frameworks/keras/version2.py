"""The private parts of `tf_keras` that a rehearsal needs."""

from typing import Any

from tpuready.rehearsal.frameworks.keras import abridging, calls, layers, updates
from tpuready.rehearsal.patching import around


def install(keras: Any) -> None:
    """Patch `tf_keras`, right after its import."""
    from tensorflow.python.util import nest
    from tf_keras.src.engine import data_adapter
    from tf_keras.src.mixed_precision import loss_scale_optimizer

    calls.install(keras.Model, keras.callbacks.CallbackList, nest.map_structure)
    layers.install(keras.layers.Layer)
    for optimizer in (
        keras.optimizers.Optimizer,
        keras.optimizers.legacy.Optimizer,
        loss_scale_optimizer.LossScaleOptimizer,
        loss_scale_optimizer.LossScaleOptimizerV3,
    ):
        around(optimizer, "apply_gradients")(_apply_gradients)

    @around(data_adapter.DataHandler, "__init__")
    def _(initialize: Any, handler: Any, *args: Any, **kwargs: Any) -> None:
        initialize(handler, *args, **kwargs)
        if not (call := calls.current()):
            return
        from tpuready.rehearsal.frameworks.tensorflow import batches

        adapter, steps = handler._adapter, handler._steps_per_epoch
        data = abridging.Data(steps if steps and steps > 0 else None, adapter.get_size())
        if isinstance(adapter, data_adapter.DatasetAdapter):
            data.restarts = "when one epoch" if hasattr(adapter.get_dataset(), "_variant_tensor") else "never"
        elif data.length is not None:
            data.restarts = "every epoch"
            if not kwargs.get("class_weight"):
                data.rest = lambda: _rest(adapter, data_adapter, nest, kwargs)
        handler._dataset, kept = batches.abridged(call, data, handler._dataset)
        if kept:
            handler._inferred_steps = handler._steps_per_epoch = len(kept)
            adapter.should_recreate_iterator = lambda: True


def _rest(adapter: Any, data_adapter: Any, nest: Any, given: dict[str, Any]) -> list[Any]:
    if (sequence := getattr(adapter, "_keras_sequence", None)) is not None:
        return [adapter._standardize_batch(sequence[len(sequence) - 1])]
    parts = data_adapter._process_tensorlike((given["x"], given.get("y"), given.get("sample_weight")))
    return abridging.rest_of_arrays(
        data_adapter.pack_x_y_sample_weight(*parts), adapter.batch_size(), nest.map_structure
    )


def _apply_gradients(original: Any, optimizer: Any, grads_and_vars: Any, *args: Any, **kwargs: Any) -> Any:
    pairs = list(grads_and_vars)
    summed = kwargs.get("experimental_aggregate_gradients", True) and not kwargs.get("skip_gradients_aggregation")
    with updates.announced(updates.Update([pair[0] for pair in pairs], [pair[1] for pair in pairs], summed)):
        return original(optimizer, pairs, *args, **kwargs)
