# ruff: noqa
# %% address
import os

import keras
import numpy as np
import tensorflow as tf
import tf_keras

resolver = tf.distribute.cluster_resolver.TPUClusterResolver("grpc://" + os.environ["COLAB_TPU_ADDR"])
tf.tpu.experimental.initialize_tpu_system(resolver)
strategy = tf.distribute.TPUStrategy(resolver)

rows = np.random.default_rng(0).random((32, 4), dtype="float32")
targets = rows.sum(axis=1, keepdims=True)
data = tf.data.Dataset.from_tensor_slices((rows, targets)).batch(16, drop_remainder=True)
shared = strategy.experimental_distribute_dataset(data)

# %% tape_loop
linear = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")])
sgd = keras.optimizers.SGD(0.1)
logged = []
for x, y in data:
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.square(linear(x) - y))
    sgd.apply_gradients(zip(tape.gradient(loss, linear.trainable_weights), linear.trainable_weights))
    logged.append(float(loss))


# %% graph_call
def row_sums(inputs, wanted):
    return tf.reduce_sum(inputs, axis=1)


sums = strategy.gather(strategy.run(row_sums, args=next(iter(shared))), axis=0)


# %% reduce_results
@tf.function
def mean_target(inputs, wanted):
    return tf.reduce_mean(wanted)


average = float(strategy.run(mean_target, args=next(iter(shared))))


# %% core_rows
@tf.function
def shifted(inputs, wanted):
    return inputs + tf.ones((16, 4))


plus_one = strategy.gather(strategy.run(shifted, args=next(iter(shared))), axis=0)

# %% loss_reduction
squared = tf_keras.losses.MeanSquaredError()


@tf.function
def error_of_zero(inputs, wanted):
    return squared(wanted, tf.zeros_like(wanted))


error = strategy.reduce("SUM", strategy.run(error_of_zero, args=next(iter(shared))), axis=None)

# %% loss_scale
with strategy.scope():
    averaged = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")])
    averaged_sgd = keras.optimizers.SGD(0.1)


@tf.function
def mean_step(inputs, wanted):
    with tf.GradientTape() as recorder:
        mean = tf.reduce_mean(tf.square(averaged(inputs) - wanted))
    averaged_sgd.apply_gradients(zip(recorder.gradient(mean, averaged.trainable_weights), averaged.trainable_weights))


for batch in shared:
    strategy.run(mean_step, args=batch)

# %% shared_batches
with strategy.scope():
    copied = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")])
    copied_sgd = keras.optimizers.SGD(0.1)


@tf.function
def share_step(inputs, wanted):
    with tf.GradientTape() as recorder:
        share = tf.reduce_sum(tf.square(copied(inputs) - wanted)) / 16
    copied_sgd.apply_gradients(zip(recorder.gradient(share, copied.trainable_weights), copied.trainable_weights))


for pair in data:
    strategy.run(share_step, args=pair)


# %% soft_placement
@tf.function
def talkative(inputs, wanted):
    tf.print("largest", tf.reduce_max(wanted))
    return wanted * 2


doubled = strategy.gather(strategy.run(talkative, args=next(iter(shared))), axis=0)

# %% afterwards
kernel, losses = np.zeros((4, 1)), []
for start in (0, 16):
    part = rows[start : start + 16]
    misses = part @ kernel - targets[start : start + 16]
    losses.append(np.mean(misses**2))
    kernel -= 0.1 * 2 * part.T @ misses / 16
for trained in (linear, averaged, copied):
    np.testing.assert_allclose(trained.get_weights()[0], kernel, rtol=1e-4)
    assert len(strategy.experimental_local_results(trained.weights[0].value)) == 4
np.testing.assert_allclose(logged, losses, rtol=1e-4)
np.testing.assert_allclose(sums, targets[:16, 0], rtol=1e-5)
np.testing.assert_allclose(average, targets[:16].mean(), rtol=1e-5)
np.testing.assert_allclose(plus_one, rows[:16] + 1)
np.testing.assert_allclose(error, np.mean(targets[:16] ** 2), rtol=1e-5)
np.testing.assert_allclose(doubled, targets[:16] * 2)
assert tf.config.get_soft_device_placement()
