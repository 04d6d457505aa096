# ruff: noqa
# %%
import os

os.environ["KERAS_BACKEND"] = "jax"

import jax
import jax.numpy as jnp
import keras
import numpy as np

jax.config.update("jax_enable_x64", True)
keras.distribution.set_distribution(keras.distribution.DataParallel())
rows = np.random.default_rng(0).random((48, 4), dtype="float32")

# %% more_classes
stars = np.arange(48, dtype="int32") % 5 + 1
rater = keras.Sequential([keras.Input((4,)), keras.layers.Dense(5), keras.layers.Softmax()])
unrelated = keras.Sequential([keras.Input((4,)), keras.layers.Dense(5)])
rater.compile("sgd", "sparse_categorical_crossentropy")
rater.fit(rows, stars, batch_size=16, verbose=0)

# %% batch_size
uneven = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
uneven.compile("sgd", "mse")
uneven.fit(rows, rows[:, :1], batch_size=10, verbose=0)


# %% single_precision
class Spectrum(keras.layers.Layer):
    def call(self, wave):
        return jnp.abs(jnp.fft.fft(wave.astype(jnp.float64))).astype(jnp.float32)

    def compute_output_shape(self, shape):
        return shape


spectral = keras.Sequential([keras.Input((4,)), Spectrum(), keras.layers.Dense(1)])
spectral.compile("sgd", "mse")
spectral.fit(rows, rows[:, :1], batch_size=16, verbose=0)

# %% one_length
sentences = [np.ones(1 + index // 4, "int32") for index in range(24)]


class Sentences(keras.utils.PyDataset):
    def __len__(self):
        return 6

    def __getitem__(self, index):
        part = slice(4 * index, 4 * (index + 1))
        return keras.utils.pad_sequences(sentences[part]), rows[part, :1]


pooled = keras.Sequential(
    [keras.Input((None,), dtype="int32"), keras.layers.Embedding(2, 1), keras.layers.GlobalMaxPooling1D()]
)
pooled.compile("sgd", "mse")
pooled.fit(Sentences(), verbose=0)

# %% afterwards
assert [int(each.optimizer.iterations.numpy()) for each in (rater, uneven, spectral, pooled)] == [3, 4, 3, 6]
assert (rater.output_shape, unrelated.output_shape) == ((None, 6), (None, 5))
assert np.isfinite(rater.history.history["loss"]).all()
np.testing.assert_allclose(spectral.layers[0](rows), abs(np.fft.fft(rows)), atol=1e-5)
assert {Sentences()[index][0].shape for index in range(6)} == {(4, 6)}
