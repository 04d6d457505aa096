"""Hold stock Keras on `to_tf_dataset` against the same images as arrays: no_padding.py FOLDER. Prints JSON."""

import contextlib
import json
import sys

import numpy as np

import tpuready

hardware = tpuready.connect(devices=2)

import keras  # noqa: E402
import tensorflow as tf  # noqa: E402

tf.distribute.experimental_set_strategy(None)  # the arrays are the oracle, on one core


def results(data, scope=contextlib.nullcontext, normalises=True, **arrays):
    with scope():
        keras.utils.set_random_seed(0)
        middle = [keras.layers.BatchNormalization(momentum=0.5)] * normalises
        layers = [keras.layers.Flatten(), keras.layers.Rescaling(10), *middle, keras.layers.Dense(3, "softmax")]
        model = keras.Sequential([keras.Input((2, 2, 3)), *layers])
        metric = keras.metrics.SparseCategoricalCrossentropy
        model.compile(
            "sgd", "sparse_categorical_crossentropy", metrics=[metric(name="plain")], weighted_metrics=[metric()]
        )
    history = model.fit(data, epochs=2, shuffle=False, verbose=0, **arrays).history
    return {
        "history": np.array([history[name] for name in sorted(history)]),
        "weights": np.concatenate([weight.ravel() for weight in model.get_weights()]),
        "evaluate": np.array(model.evaluate(data, verbose=0, **arrays)),
        "predict": model.predict(data, verbose=0),
    }


def errors(batch_size, scope=contextlib.nullcontext, distribution=None, **options):
    folder = tpuready.ImageFolder(sys.argv[1], 2, batch_size, shuffle=False)
    images = np.concatenate([batch.images[batch.mask] for batch in folder])
    keras.distribution.set_distribution(None)
    expected = results(images, y=folder.labels, batch_size=batch_size, **options)
    keras.distribution.set_distribution(distribution)
    found = results(folder.to_tf_dataset(), scope, **options)
    return {name: float(abs(found[name] - expected[name]).max()) for name in expected}


seen = {"one core": errors(17)}
if keras.backend.backend() == "jax":
    seen["two cores"] = errors(16, distribution=keras.distribution.DataParallel())
    try:
        tpuready.ImageFolder(sys.argv[1], 2, 17).to_tf_dataset()
    except ValueError as error:
        seen["uneven"] = str(error)
else:
    seen["two cores"] = errors(16, hardware.strategy.scope, normalises=False)
print(json.dumps(seen))
