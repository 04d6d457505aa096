"""Small models and data that the checks share."""

import keras
import numpy as np
from keras import layers

import tpuready

CROSSENTROPY = keras.losses.SparseCategoricalCrossentropy(from_logits=True)


def data(count, shape=(5,), classes=3, seed=0):
    generator = np.random.default_rng(seed)
    return generator.normal(size=(count, *shape)).astype("float32"), generator.integers(0, classes, count)


def dense(*middle, outputs=3):
    keras.utils.set_random_seed(0)
    return keras.Sequential([keras.Input((5,)), layers.Dense(8, activation="tanh"), *middle, layers.Dense(outputs)])


def use(cores):
    tpuready.connect("cpu", devices=cores, quiet=True)


def distance(first, second):
    """Return the largest difference between two lists of arrays."""
    return max(float(np.abs(a - b).max()) for a, b in zip(first, second, strict=True))


def crossentropy(labels, logits):
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return np.log(np.exp(shifted).sum(axis=-1)) - shifted[np.arange(len(labels)), labels]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}
