"""A GAN with BatchNorm and an Adam for each of its two models: python gan.py [FOLDER]"""

import os
import sys

os.environ.setdefault("KERAS_BACKEND", "jax")

import keras
import numpy as np
from keras import layers, ops

import tpuready

CODE = 64

tpuready.connect()
keras.utils.set_random_seed(0)
folder = sys.argv[1] if sys.argv[1:] else tpuready.sample_images()
images = tpuready.ImageFolder(folder, size=32, batch_size=32, labelled=False)

generator = keras.Sequential(
    [
        keras.Input((CODE,)),
        layers.Dense(8 * 8 * 64, use_bias=False),
        layers.Reshape((8, 8, 64)),
        layers.BatchNormalization(momentum=0.9),
        layers.ReLU(),
        layers.Conv2DTranspose(32, 4, strides=2, padding="same", use_bias=False),
        layers.BatchNormalization(momentum=0.9),
        layers.ReLU(),
        layers.Conv2DTranspose(3, 4, strides=2, padding="same", activation="sigmoid"),
    ]
)
discriminator = keras.Sequential(
    [
        keras.Input(images.image_shape),
        layers.Rescaling(2.0, offset=-1.0),
        layers.Conv2D(32, 4, strides=2, padding="same", activation="leaky_relu"),
        layers.Conv2D(64, 4, strides=2, padding="same", activation="leaky_relu"),
        layers.Flatten(),
        layers.Dense(1),
    ]
)


def game(batch):
    """Return each model's loss for each image, under that model's name."""
    made = generator(keras.random.normal((batch.size, CODE), seed=batch.seed), training=batch.training)
    fake, real = discriminator(made), discriminator(batch.x)
    return {"generator": ops.softplus(-fake), "discriminator": ops.softplus(fake) + ops.softplus(-real)}


models = {"generator": generator, "discriminator": discriminator}
optimizers = {name: keras.optimizers.Adam(5e-4, beta_1=0.5) for name in models}
trainer = tpuready.Trainer(models, objective=game, optimizer=optimizers)
trainer.fit(images, epochs=30)

samples = trainer.predict(np.random.default_rng(0).normal(size=(12, CODE)), model="generator")
keras.utils.save_img("gan_samples.png", np.hstack(samples))
