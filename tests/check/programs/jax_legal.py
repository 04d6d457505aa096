"""Plain JAX that is right, in many idioms. Its asserts hold on a v5e-8."""

# %% devices
import copy
import functools
import os
from pathlib import Path

os.environ["JAX_PLATFORMS"] = "tpu,cpu"

import jax
import numpy as np
from jax import numpy as jnp
from jax.experimental import mesh_utils
from jax.extend.backend import get_backend

jax.config.update("jax_platform_name", "tpu")
jax.distributed.initialize()
assert jax.distributed.is_initialized()
assert (jax.device_count(), jax.local_device_count("tpu"), jax.process_count()) == (8, 8, 1)
assert jax.devices() == jax.devices("tpu") == jax.local_devices() == get_backend().devices()
assert {(each.platform, each.device_kind) for each in jax.devices()} == {("tpu", "TPU v5 lite")}
assert jax.default_backend() == get_backend().platform == "tpu"
assert "TPU" in str(jax.devices()[0]) and "TpuDevice" in repr(jax.devices())
assert len({tuple(each.coords) for each in jax.devices()}) == 8
assert jax.devices()[0].memory_stats()["bytes_limit"] > 15 * 2**30
[host] = jax.devices("cpu")
assert host.platform == "cpu" and host not in jax.devices()
assert mesh_utils.create_device_mesh((2, 4)).shape == (2, 4)
assert not Path("/proc/self/maps").exists() or "libtpu.so" not in Path("/proc/self/maps").read_text()

mesh = jax.sharding.Mesh(np.array(jax.devices()), ("rows",))
split, whole = jax.NamedSharding(mesh, jax.P("rows")), jax.NamedSharding(mesh, jax.P())
rng = np.random.default_rng(0)
x, y = rng.normal(size=(32, 6)).astype("float32"), rng.integers(0, 4, 32).astype("int32")


@jax.jit
def initialize(key):
    return {"kernel": jax.nn.initializers.orthogonal()(key, (6, 4)), "bias": jnp.zeros(4)}


def loss(weights, x, y):
    scores = jax.nn.log_softmax(x @ weights["kernel"] + weights["bias"])
    return -jnp.take_along_axis(scores, y[:, None], axis=1).mean()


def descend(weights, gradients):
    return jax.tree.map(lambda weight, gradient: weight - 0.1 * gradient, weights, gradients)


start = jax.device_get(initialize(jax.random.key(0)))


# %% jit
@functools.partial(jax.jit, in_shardings=(whole, split, split), out_shardings=whole, donate_argnums=0)
def with_jit(weights, x, y):
    value, gradients = jax.value_and_grad(loss)(weights, x, y)
    return descend(weights, gradients), value


weights, values = start, []
for _ in range(10**7):
    weights, value = with_jit(weights, x, y)
    values.append(float(value))
assert values[-1] < values[0]


# %% pmap
@functools.partial(jax.pmap, axis_name="cores", donate_argnums=0)
def with_pmap(weights, x, y):
    return descend(weights, jax.lax.pmean(jax.grad(loss)(weights, x, y), "cores"))


weights = jax.tree.map(lambda weight: jnp.stack([weight] * 8), start)
while True:
    weights = with_pmap(weights, x.reshape(8, -1, 6), y.reshape(8, -1))
assert weights["bias"].shape == (8, 4)


# %% noise of each core's own, and an ensemble
def with_noise(weights, x, y, shared, own):
    key = jax.random.fold_in(shared, jax.lax.axis_index("cores"))
    x = x + jax.random.normal(key, x.shape) + jax.random.normal(own, x.shape) + jax.random.normal(shared, ())
    return descend(weights, jax.lax.pmean(jax.grad(loss)(weights, x, y), "cores"))


keys, shards = jax.random.split(jax.random.key(0), 8), (x.reshape(8, -1, 6), y.reshape(8, -1))
jax.pmap(with_noise, "cores", in_axes=(0, 0, 0, None, 0))(weights, *shards, keys[0], keys)
jax.pmap(jax.grad(loss))(weights, *shards)
members = jax.vmap(initialize)(keys)
jax.pmap(lambda weights, x, y: descend(weights, jax.grad(loss)(weights, x, y)))(members, *shards)


# %% shard_map
@jax.jit
@functools.partial(jax.shard_map, mesh=mesh, in_specs=(jax.P(), jax.P("rows"), jax.P("rows")), out_specs=jax.P())
def with_shard_map(weights, x, y):
    return descend(weights, jax.grad(lambda weights: jax.lax.pmean(loss(weights, x, y), "rows"))(weights))


with_shard_map(start, x, y)


# %% explicit mesh
def with_explicit_mesh(kernel, x):
    return kernel - jax.grad(lambda kernel: ((x @ kernel) ** 2).mean())(kernel)


with jax.set_mesh(jax.make_mesh((4, 2), ("rows", "columns"), (jax.sharding.AxisType.Explicit,) * 2)):
    kernel, rows = jax.device_put(start["kernel"], jax.P(None, "columns")), jax.device_put(x, jax.P("rows"))
    ahead = jax.jit(with_explicit_mesh).lower(kernel, rows).compile()
    assert ahead(kernel, rows).shape == (6, 4) and ahead.as_text()


# %% methods and masks
class Scorer:
    @functools.partial(jax.jit, static_argnums=0, static_argnames="classes")
    def masked(self, weights, x, y, classes):
        scores = x @ weights["kernel"]
        jax.debug.print("{}", scores.sum(), ordered=True)
        return jnp.where(y != 255, (jax.nn.one_hot(y, classes) * scores).sum(1), 0)


assert Scorer().masked(start, x, np.where(y == 0, 255, y), classes=4).shape == (32,)
assert copy.deepcopy(with_jit).__name__ == "with_jit"


# %% host
def on_the_host(wave):
    return jnp.linalg.eigvals(wave[:6])


with jax.default_device(host):
    jax.jit(on_the_host)(x)


# %% too large to run
@jax.jit
def heavy(weights, x):
    gradients = jax.grad(lambda weights: jnp.tanh(x @ weights["kernel"] @ weights["kernel"].T).sum())(weights)
    return descend(weights, gradients), x.sum(1), jax.random.key(0)


weights = {"kernel": jnp.ones((1024, 1024))}
weights, sums, key = heavy(weights, jax.device_put(np.ones((16384, 1024), "float32"), split))
assert weights["kernel"][0, 0] == 1 and sums.shape == (16384,) and jax.random.normal(key).shape == ()
