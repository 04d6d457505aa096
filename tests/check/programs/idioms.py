"""The usual ways to write a training, one in each cell. None has a fault, in Keras 3 or in tf_keras."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers

try:
    resolver = tf.distribute.cluster_resolver.TPUClusterResolver("local")
    tf.config.experimental_connect_to_cluster(resolver)
    tf.tpu.experimental.initialize_tpu_system(resolver)
    strategy = tf.distribute.TPUStrategy(resolver)
except ValueError:
    strategy = tf.distribute.get_strategy()
x = np.random.default_rng(0).random((320, 4), dtype="float32")
y = np.arange(320) % 3
pairs = tf.data.Dataset.from_tensor_slices((x, y))
with strategy.scope():
    model = keras.Sequential([keras.Input((4,)), layers.Dense(3, "softmax")])
    model.compile("sgd", "sparse_categorical_crossentropy", metrics=["accuracy"])

# %% callbacks, class weights and a validation split, then saving and loading
callbacks = [
    keras.callbacks.EarlyStopping(patience=5, restore_best_weights=True),
    keras.callbacks.ModelCheckpoint("best.weights.h5", save_best_only=True, save_weights_only=True),
    keras.callbacks.ReduceLROnPlateau(),
    keras.callbacks.LearningRateScheduler(lambda epoch: 0.1 / (epoch + 1)),
    keras.callbacks.CSVLogger("log.csv"),
]
history = model.fit(x, y, 32, 40, 0, callbacks, validation_split=0.2, class_weight={0: 1, 1: 2, 2: 1})
assert len(history.history["val_loss"]) == len(history.epoch) > 5
model.load_weights("best.weights.h5")
model.save("model.keras")
with strategy.scope():
    loaded = keras.models.load_model("model.keras")
assert loaded(x[:2]).shape == (2, 3)


# %% an endless Python generator
def endless():
    while True:
        yield x[:32], y[:32]


if keras.__version__ >= "3":  # tf_keras forgets every size of a generator's batches, and the compiler refuses that
    model.fit(endless(), steps_per_epoch=500, epochs=9, verbose=0)

# %% a loop inside the function, over a data set for each core, with metrics and a schedule
with strategy.scope():
    optimizer = keras.optimizers.SGD(keras.optimizers.schedules.CosineDecay(0.1, 100))
    mean = keras.metrics.Mean()
per_core = strategy.distribute_datasets_from_function(
    lambda context: pairs.shuffle(99).repeat().batch(context.get_per_replica_batch_size(32), drop_remainder=True)
)


@tf.function
def many_steps(iterator, steps):
    def step(batch):
        with tf.GradientTape() as tape:
            losses = keras.losses.sparse_categorical_crossentropy(batch[1], model(batch[0], training=True))
            loss = tf.nn.compute_average_loss(losses, global_batch_size=32)
            loss += tf.nn.scale_regularization_loss(tf.nn.l2_loss(model.trainable_weights[0]))
        weights = model.trainable_weights
        optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
        mean.update_state(losses)

    for _ in tf.range(steps):
        strategy.run(step, args=(next(iterator),))


stream = iter(per_core)
for _ in range(100):
    many_steps(stream, tf.constant(100_000))
    assert float(mean.result()) > 0
    mean.reset_state()

# %% a contrastive loss over all cores, a gradient penalty, and plain variables with noise of their own
with strategy.scope():
    weight = tf.Variable(tf.eye(4), aggregation=tf.VariableAggregation.SUM)
    noise = tf.random.Generator.from_seed(0)


@tf.function(jit_compile=True)
def contrast(batch):
    context = tf.distribute.get_replica_context()
    with tf.GradientTape() as tape:
        with tf.GradientTape() as inner:
            inner.watch(batch)
            codes = tf.tanh(batch @ weight)
        penalty = tf.reduce_sum(tf.square(inner.gradient(codes, batch)), 1)
        scores = tf.matmul(codes, context.all_gather(codes, 0), transpose_b=True)
        loss = tf.nn.compute_average_loss(tf.reduce_logsumexp(scores, 1) + penalty)
    weight.assign_sub(0.1 * tape.gradient(loss, weight))
    return codes + noise.normal((4,)), context.all_reduce("SUM", tf.shape(batch)[0])


for batch in strategy.experimental_distribute_dataset(pairs.map(lambda a, _: a).batch(32, drop_remainder=True)):
    codes, count = strategy.run(contrast, args=(batch,))
assert strategy.gather(codes, 0).shape == (32, 4)
assert [int(each) for each in strategy.experimental_local_results(count)] == [32] * 8


# %% control flow and a mask inside the step, on named inputs that come from Python
def examples():
    for row, label in zip(x, y, strict=True):
        yield {"row": row, "label": label}


def branching(batch):
    total = 0.0
    for at in tf.range(3):
        if at > 0:
            total += tf.reduce_sum(tf.boolean_mask(batch["row"], batch["label"] == at))
    return total


@tf.function
def whole_epoch(batches):
    total = 0.0
    for batch in batches:
        total += strategy.reduce("SUM", strategy.run(branching, args=(batch,)), None)
    return total


signature = {"row": tf.TensorSpec((4,)), "label": tf.TensorSpec((), tf.int32)}
named = tf.data.Dataset.from_generator(examples, output_signature=signature).take(50).batch(32)
assert np.isclose(whole_epoch(strategy.experimental_distribute_dataset(named)), x[:50][y[:50] > 0].sum())


# %% a subclassed train_step, and a layer that adapts
class Scaled(keras.Sequential):
    def train_step(self, data):
        with tf.GradientTape() as tape:
            loss = self.compute_loss(y=data[1], y_pred=self(data[0], training=True))
        weights = self.trainable_weights
        self.optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
        return {"loss": loss}


with strategy.scope():
    scaled = Scaled([keras.Input((4,)), layers.Normalization(mean=0.5, variance=0.1), layers.Dense(3, "softmax")])
    scaled.compile("sgd", "sparse_categorical_crossentropy")
scaled.fit(pairs.cache().shuffle(9).batch(32).prefetch(tf.data.AUTOTUNE), verbose=0)


# %% every core gets a sum of its own, to do with as it likes
def halved_sums(ones):
    context = tf.distribute.get_replica_context()
    return tf.concat([context.all_reduce("SUM", ones[:size])[:32] / 2 for size in range(64, 80)], 0)


halves = tf.function(lambda ones: strategy.run(halved_sums, args=(ones,)))(tf.ones(80))
assert set(strategy.gather(halves, 0).numpy()) == {4}

# %% one operation on one core
with tf.device("/TPU:0"):
    assert float(tf.reduce_sum(tf.ones(3))) == 3
