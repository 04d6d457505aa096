"""An autoencoder for rotated 512x512x3 images, with mean squared error: python autoencoder_512.py [FOLDER]"""

import os
import sys

os.environ.setdefault("KERAS_BACKEND", "jax")

import keras
from keras import layers, ops

import tpuready

tpuready.connect()
keras.utils.set_random_seed(0)
folder = sys.argv[1] if sys.argv[1:] else tpuready.sample_images(per_class=7, size=512)
# Rotation happens before the batch is made, so the model sees one fixed shape.
augment = tpuready.Augment(rotation=15, fill="reflect")
images = tpuready.ImageFolder(folder, size=512, batch_size=8, augment=augment, labelled=False)
training, validation = images.split(0.2)

model = keras.Sequential(
    [
        keras.Input((512, 512, 3)),
        layers.Conv2D(16, 3, strides=2, padding="same", activation="relu"),
        layers.Conv2D(32, 3, strides=2, padding="same", activation="relu"),
        layers.Conv2D(8, 3, strides=2, padding="same", name="code"),
        layers.Conv2D(32, 3, padding="same", activation="relu"),
        layers.UpSampling2D(interpolation="bilinear"),
        layers.Conv2D(16, 3, padding="same", activation="relu"),
        layers.UpSampling2D(interpolation="bilinear"),
        layers.Conv2DTranspose(3, 4, strides=2, padding="same", activation="sigmoid"),
    ]
)


def squared_error(batch):
    return ops.mean(ops.square(model(batch.x) - batch.x), axis=(1, 2, 3))


trainer = tpuready.Trainer(model, objective=squared_error, optimizer=keras.optimizers.Adam(3e-3))
trainer.fit(training, epochs=3, validation_data=validation)
