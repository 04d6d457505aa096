"""A program with most of what a checkpoint holds. `python stored_program.py FOLDER` leaves a run stopped in epoch 3.

`../stored/format-N-BACKEND` is what it wrote with the first code of that format.
"""

import contextlib
import sys

import keras
import numpy as np
from keras import callbacks, layers, ops

import tpuready

X = np.cos(np.arange(60, dtype="float32") ** 2).reshape(12, 5)
Y = np.arange(12) % 3
WEIGHT = 0.25


def slower(epoch, rate):
    return rate * 0.9 if epoch else rate


def train(folder, *more, epochs=4):
    first = np.sin(np.arange(20, dtype="float32")).reshape(5, 4)
    model = keras.Sequential([keras.Input((5,)), layers.Dense(4, use_bias=False), layers.BatchNormalization()])
    model.add(layers.Lambda(lambda features: features[:, :3] * 2))
    model.weights[0].assign(first)

    def objective(batch):
        logits = model(batch.x, training=batch.training)
        loss = ops.sparse_categorical_crossentropy(batch.y, logits, from_logits=True)
        return loss + WEIGHT * ops.mean(ops.square(logits), axis=1), logits

    optimizer = keras.optimizers.Adam(0.05, use_ema=True, ema_momentum=0.5)
    trainer = tpuready.Trainer(model, objective=objective, optimizer=optimizer, metrics=["accuracy"])
    listed = [
        callbacks.LearningRateScheduler(slower),
        callbacks.ReduceLROnPlateau(patience=2, min_delta=9),
        callbacks.SwapEMAWeights(swap_on_epoch=True),
        callbacks.EarlyStopping(patience=9, min_delta=0.2, restore_best_weights=True),
        *more,
    ]
    options = {"batch_size": 8, "validation_data": (X[:4], Y[:4]), "verbose": 0}
    history = trainer.fit(X, Y, epochs=epochs, callbacks=listed, checkpoints=folder, **options)
    return model.get_weights(), history.history


class Interrupt(callbacks.Callback):
    def on_epoch_begin(self, epoch, logs=None):
        if epoch == 2:
            raise KeyboardInterrupt


if __name__ == "__main__":
    tpuready.connect(devices=1)
    with contextlib.suppress(KeyboardInterrupt):
        train(sys.argv[1], Interrupt())
