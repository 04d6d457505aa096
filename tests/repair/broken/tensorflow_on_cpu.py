# ruff: noqa
# %% new_strategy
import keras
import numpy as np

rows = np.random.default_rng(0).random((32, 4), dtype="float32")
model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")])
model.compile(keras.optimizers.SGD(0.1), "mse")
model.fit(rows, rows[:, :1], batch_size=32, verbose=0)

# %% afterwards
assert model.distribute_strategy.num_replicas_in_sync == 4
np.testing.assert_allclose(model.get_weights()[0], 0.1 * 2 * rows.T @ rows[:, :1] / 32, rtol=1e-4)
