"""A linear model in JAX, with 300 steps in each of the epochs that the argument counts."""

import sys

import jax
import jax.numpy as jnp
import numpy as np


@jax.jit
def step(weights, x, y):
    loss, gradient = jax.value_and_grad(lambda weights: jnp.mean((x @ weights - y) ** 2))(weights)
    return weights - 0.01 * gradient, loss


inputs = np.random.default_rng(0).standard_normal((300 * 32, 8), "float32")
targets = inputs @ np.ones((8, 2), "float32")
weights, losses = jnp.zeros((8, 2)), []
for _ in range(int(sys.argv[1])):
    for start in range(0, len(inputs), 32):
        weights, loss = step(weights, inputs[start : start + 32], targets[start : start + 32])
        if start % 3200 == 0:
            losses.append(float(loss))
print(losses[-1])
