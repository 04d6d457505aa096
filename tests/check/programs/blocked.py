"""Faults that stop a program on a TPU, one in each cell. A comment marks the line of each expected finding."""

import os

import keras
import numpy as np
import tensorflow as tf
from keras import layers

cluster = tf.distribute.cluster_resolver.TPUClusterResolver()  # finds: error tpu-address
tpu = tf.distribute.experimental.TPUStrategy(cluster)
assert len(tf.config.list_logical_devices("TPU")) == tpu.num_replicas_in_sync == 8
table = np.random.default_rng(0).random((64, 4), dtype="float32")
rows = tf.data.Dataset.from_tensor_slices(table).batch(32, drop_remainder=True)


def on_cores(work, data=rows, declared=True):
    spread = tpu.experimental_distribute_dataset(data)
    run = tf.function(
        lambda part: tpu.run(work, args=(part,)), input_signature=[spread.element_spec] * declared or None
    )
    return [run(batch) for batch in spread][-1]


# %% the retired addresses
print(cluster.cluster_spec().as_dict()["worker"])  # finds: error tpu-address
print(os.environ["COLAB_TPU_ADDR"])  # finds: error tpu-address


# %% a plain bug
def misspelt():
    return np.zeroes(3)  # finds: error program-error


misspelt()


# %% a size lost in the middle of a pipeline
def crop(picture):
    side = tf.random.uniform((), 8, 9, tf.int32)
    corner = picture[:side, :side]  # finds: error dynamic-shape
    return corner * 2


pictures = tf.data.Dataset.from_tensors(tf.ones((12, 12, 1))).repeat(16).map(crop).map(tf.abs).batch(16, True)
on_cores(lambda x: tf.image.resize(x, (20, 20)), pictures)


# %% a rank lost to Python
def through_python(row):
    return tf.numpy_function(np.sqrt, [row], tf.float32)  # finds: error unknown-shape


on_cores(tf.square, rows.unbatch().map(through_python).batch(16))


# %% the global batch inside the step
def noisy(x):
    return x + tf.zeros((32, 4))  # finds: error shape-mismatch


on_cores(noisy)


# %% a fixed number of rows, which fails only on the last batch
def paired(x):
    return tf.reshape(x, (2, 8))  # finds: error partial-batch


on_cores(paired, tf.data.Dataset.from_tensor_slices(table[:56]).batch(32))


# %% the same, in a function that is traced anew for the last batch
def stacked(x):
    return x + tf.ones((4, 4))  # finds: error partial-batch


on_cores(stacked, tf.data.Dataset.from_tensor_slices(table[:56]).batch(32), declared=False)

# %% a sparse input
thinned = rows.map(tf.sparse.from_dense)  # finds: error ragged-input
on_cores(tf.sparse.to_dense, thinned.prefetch(1))


# %% Python inside the step
def scored(x):
    return tf.py_function(lambda y: y * 2, [x], tf.float32)  # finds: error host-callback


on_cores(scored)


# %% an operation without a kernel
def warped(x):
    boxes = tf.constant([[0.0, 0, 1, 1]])
    return tf.image.crop_and_resize(x[None, :, :, None], boxes, [0], (2, 2))  # finds: error unsupported-op


on_cores(warped)


# %% a type that the TPU lacks
def spectrum(x):
    return tf.abs(tf.signal.fft(tf.cast(x, tf.complex128)))  # finds: error unsupported-dtype


on_cores(spectrum)


# %% a size that comes from the values
def counted(x):
    return tf.eye(tf.cast(tf.reduce_sum(x), tf.int32))  # finds: error dynamic-shape


on_cores(counted)

# %% run outside a function
tpu.run(lambda: tf.constant(1))  # finds: error run-outside-function

# %% a result that was not reduced
total = on_cores(tf.reduce_sum)
print(float(total))  # finds: error per-replica-value

# %% a metric made too early
accuracy = keras.metrics.MeanAbsoluteError()  # finds: error variable-outside-scope
with tpu.scope():
    line = keras.Sequential([keras.Input((4,)), layers.Dense(4)])
    line.compile("sgd", "mse", metrics=[accuracy])

# %% a loss that averages by itself
squared = keras.losses.MeanSquaredError()


def judged(x):
    return squared(x, x * 2)  # finds: error loss-reduction


on_cores(judged)

# %% an iterator that is asked for too much
iterator = iter(tpu.experimental_distribute_dataset(rows))
first, second, third = next(iterator), next(iterator), next(iterator)  # finds: error data-exhausted

# %% a removed call
tpu.experimental_run_v2(tf.square, args=(1.0,))  # finds: error removed-api

# %% a Python generator, whose sizes tf_keras forgets
with tpu.scope():
    line = keras.Sequential([keras.Input((4,)), layers.Dense(4)])
    line.compile("sgd", "mse")
line.fit((table, table) for _ in range(2))  # finds: error dynamic-shape


# %% a resize to a size that is drawn in the step
def jittered(x):
    side = tf.random.uniform((), 8, 32, tf.int32)
    small = tf.image.resize(x[:, :, None, None], (8, 8))
    return tf.image.resize(small, (side, side), "nearest")  # finds: error dynamic-shape


on_cores(jittered)


# %% the same inside a function of its own, whose operations have the names of the step's
@tf.function
def to_side(images, side):
    return tf.image.resize(images, (side, side))  # finds: error dynamic-shape


on_cores(lambda x: to_side(tf.image.resize(x[:, :, None, None], (8, 8)), tf.cast(x[0, 0], tf.int32) + 4))


# %% the second of two resizes gets a height that varies
def cropped(x):
    images = tf.image.resize(x[:, :, None, None], (8, 8))
    part = images[:, : tf.random.uniform((), 4, 8, tf.int32)]
    return tf.image.resize(part, (16, 16))  # finds: error dynamic-shape


on_cores(cropped)


# %% a sum over the cores of rows that each core chose
def chosen(x):
    kept = tf.square(tf.boolean_mask(x, x[:, 0] > 0))
    return tf.distribute.get_replica_context().all_reduce("sum", kept)  # finds: error dynamic-shape


on_cores(chosen)
