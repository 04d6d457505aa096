# ruff: noqa
# %% jax_distribution, every_row
import os

os.environ["KERAS_BACKEND"] = "jax"

import keras
import numpy as np

rows = np.random.default_rng(0).random((603, 4), dtype="float32")
targets = rows.sum(axis=1, keepdims=True)


class Batches(keras.utils.PyDataset):
    def __len__(self):
        return 3

    def __getitem__(self, index):
        return rows[256 * index : 256 * (index + 1)]


model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
model.compile("sgd", "mse", metrics=["mae"])
history = model.fit(rows[:512], targets[:512], batch_size=256, validation_data=(rows, targets), verbose=0)
predicted = model.predict(rows, batch_size=256, verbose=0)
first = model.predict(x=rows[:1], verbose=0)
scores = model.evaluate(rows, targets, batch_size=256, verbose=0)
streamed = model.predict(Batches(), verbose=0)

# %% afterwards
kernel, bias = model.get_weights()
wanted = rows @ kernel + bias
assert len(model.weights[0].value.devices()) == 8
for result, count in ((predicted, 603), (first, 1), (streamed, 603)):
    np.testing.assert_allclose(result, wanted[:count], atol=1e-5, strict=True)
errors = [np.mean((wanted - targets) ** 2), np.mean(abs(wanted - targets))]
np.testing.assert_allclose(scores, errors, rtol=1e-5)
np.testing.assert_allclose(history.history["val_loss"] + history.history["val_mae"], errors, rtol=1e-5)
