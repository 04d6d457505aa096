"""A variational autoencoder whose step runs on every core: python vae.py [FOLDER]"""

import os
import sys

os.environ.setdefault("KERAS_BACKEND", "jax")

import keras
import numpy as np
from keras import layers, ops

import tpuready

CODE = 16

tpuready.connect()
keras.utils.set_random_seed(0)
folder = sys.argv[1] if sys.argv[1:] else tpuready.sample_images()
images = tpuready.ImageFolder(folder, size=32, batch_size=64, labelled=False)

encoder = keras.Sequential(
    [
        keras.Input(images.image_shape),
        layers.Conv2D(32, 4, strides=2, padding="same", activation="relu"),
        layers.Conv2D(64, 4, strides=2, padding="same", activation="relu"),
        layers.Flatten(),
        layers.Dense(2 * CODE),
    ]
)
decoder = keras.Sequential(
    [
        keras.Input((CODE,)),
        layers.Dense(8 * 8 * 64, activation="relu"),
        layers.Reshape((8, 8, 64)),
        layers.Conv2DTranspose(32, 4, strides=2, padding="same", activation="relu"),
        layers.Conv2DTranspose(3, 4, strides=2, padding="same", activation="sigmoid"),
    ]
)


def evidence_bound(batch):
    """Return one loss for each image. Averaging over the batch and the cores is the trainer's job."""
    mean, log_variance = ops.split(encoder(batch.x), 2, axis=1)
    noise = keras.random.normal((batch.size, CODE), seed=batch.seed)
    drawn = decoder(mean + ops.exp(log_variance / 2) * noise)
    reconstruction = ops.sum(ops.binary_crossentropy(batch.x, drawn), axis=(1, 2, 3))
    divergence = ops.sum(ops.exp(log_variance) + ops.square(mean) - 1 - log_variance, axis=1) / 2
    return {"loss": reconstruction + divergence, "divergence": divergence}


trainer = tpuready.Trainer([encoder, decoder], objective=evidence_bound, optimizer=keras.optimizers.Adam(2e-3))
trainer.fit(images, epochs=30)

samples = trainer.predict(np.random.default_rng(0).normal(size=(12, CODE)), model=decoder)
keras.utils.save_img("vae_samples.png", np.hstack(samples))
