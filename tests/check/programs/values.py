"""A short last batch from ImageDataGenerator, a NaN deep in the data, and a step that is too large for a v2."""

import numpy as np
import tensorflow as tf
from tensorflow import keras
from tensorflow.keras.preprocessing.image import ImageDataGenerator

strategy = tf.distribute.TPUStrategy(tf.distribute.cluster_resolver.TPUClusterResolver("local"))
with strategy.scope():
    model = keras.Sequential([keras.Input((2, 2, 1)), keras.layers.Conv2D(2, 1), keras.layers.Conv2D(1, 1)])
    model.compile("sgd", "mse")
pictures = np.ones((1603, 2, 2, 1), "float32")

# %%
model.fit(ImageDataGenerator().flow(pictures, pictures, 16), verbose=0)  # finds: warning empty-replica-batch

# %%
pictures[1000] = np.nan
model.fit(pictures[:1600], pictures[:1600], batch_size=16, shuffle=False, verbose=0)  # finds: warning non-finite


# %%
def outer_products(x):
    products = x[:, :, None] * x[:, None, :]
    sums = tf.math.cumsum(products, 0)  # finds: warning out-of-memory
    return tf.reduce_sum(sums * tf.math.cumsum(sums, 1))


@tf.function
def run(batches):
    for batch in batches:
        strategy.run(outer_products, args=(batch,))


run(strategy.experimental_distribute_dataset(tf.data.Dataset.from_tensors(tf.ones((8 * 640, 2048)))))
