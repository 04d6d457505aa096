# ruff: noqa
# %%
import functools
import itertools
import os

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P

jax.distributed.initialize()
host, hosts, local = jax.process_index(), jax.process_count(), jax.local_device_count()
mesh = Mesh(np.array(jax.devices()), ("rows",))
by_rows, whole = NamedSharding(mesh, P("rows")), NamedSharding(mesh, P())
rng = np.random.default_rng(host)


def loss(weights, x):
    return jnp.mean(jnp.square(x @ weights - x))


@jax.jit
def step(weights, x):
    value, gradient = jax.value_and_grad(loss)(weights, x)
    return weights - 0.1 * gradient, value


@functools.partial(jax.pmap, axis_name="cores")
def mapped_step(weights, x):
    value, gradient = jax.lax.pmean(jax.value_and_grad(loss)(weights, x), "cores")
    return weights - 0.1 * gradient, value


def rows(source=rng, count=2 * local):
    return source.normal(size=(count, 6)).astype("float32")


def share(mine):
    return jax.make_array_from_process_local_data(by_rows, mine)


start = np.zeros((6, 6), "float32")
weights = jax.device_put(start, whole)
# %% words that all hosts number alike
words = "the quick brown fox jumps over the lazy dog".split()
vocabulary = sorted(set(words))
jax.device_put(np.array([vocabulary.index(word) for word in words]), whole)
# %% what a host sees
assert (hosts, local) == (jax.device_count() // 4, 4)
assert [device.process_index for device in jax.devices()] == sorted(list(range(hosts)) * local)
assert {device.process_index for device in jax.local_devices()} == {host}
assert set(mesh.local_devices) == by_rows.addressable_devices == set(jax.local_devices())
assert jnp.zeros(3).devices() <= set(jax.local_devices())
mine = rows()
batch = share(mine)
assert batch.shape == (2 * jax.device_count(), 6) and not batch.is_fully_addressable
np.testing.assert_array_equal(np.concatenate([shard.data for shard in batch.addressable_shards]), mine)
assert "shape=" in repr(batch)
# %% logging on the first host, and a branch on the loss
best = np.inf
for number in range(5000):
    weights, value = step(weights, share(rows()))
    if host == 0 and (number + 1) % 700 == 0:
        print(number, float(value), np.asarray(weights).sum(), jnp.trace(weights))
    if value < best:
        best = value
        multihost_utils.sync_global_devices("best")
# %% every host holds the global batch
everything = np.random.default_rng(0)
for _ in range(20):
    batch = rows(everything, 2 * jax.device_count())
    weights, _ = step(weights, jax.make_array_from_callback(batch.shape, by_rows, lambda index: batch[index]))
    weights, _ = step(weights, share(np.split(batch, hosts)[host]))
    weights, _ = step(weights, jax.make_array_from_process_local_data(by_rows, batch, batch.shape))
# %%
weights, _ = step(weights, jax.device_put(rows(np.random.default_rng(1), 2 * jax.device_count()), by_rows))
weights, _ = step(weights, share(np.ones((2 * local, 6), "float32")))
# %% other ways to a global array
parts = [jax.device_put(part, device) for part, device in zip(np.split(rows(), local), mesh.local_devices)]
weights, _ = step(weights, jax.make_array_from_single_device_arrays((2 * mesh.size, 6), by_rows, parts))
mine = rows()
batch = multihost_utils.host_local_array_to_global_array({"x": mine}, mesh, P("rows"))
weights, _ = step(weights, batch["x"])
np.testing.assert_array_equal(multihost_utils.global_array_to_host_local_array(batch, mesh, P("rows"))["x"], mine)
# %% collectives, from different lines
if host == 0:
    seed = multihost_utils.broadcast_one_to_all(np.random.randint(1000))
else:
    seed = multihost_utils.broadcast_one_to_all(0)
jax.device_put(np.random.default_rng(int(seed)).random(4), whole)
assert multihost_utils.process_allgather(batch["x"], tiled=True).shape == (2 * mesh.size, 6)
assert multihost_utils.process_allgather(rows()).shape == (hosts, 2 * local, 6)
print(float(batch["x"].mean()))
# %% pmap
copies = np.stack([start] * local)
for _ in range(30):
    copies, value = mapped_step(copies, rows().reshape(local, 2, 6))
    if host == 0:
        print(float(value[0]), np.asarray(copies).shape)
assert copies.shape == (local, 6, 6) and copies.is_fully_addressable
count = functools.partial(jax.pmap, lambda x: jax.lax.psum(x, "i"), "i")
assert count()(np.ones(local)).tolist() == [jax.device_count()] * local
if host == 0:
    assert count(devices=jax.local_devices())(np.ones(local)).tolist() == [local] * local
if host == 0:
    alone = jax.pmap(lambda w, x: jax.lax.pmean(jax.grad(loss)(w, x), "i"), "i", devices=jax.local_devices())
    alone(copies, rows().reshape(local, 2, 6))
keys = jax.random.split(jax.random.key(host), local)
noise, keys = jax.pmap(lambda key, scale: (scale * jax.random.normal(key), key), in_axes=(0, None))(keys, 2.0)
assert noise.shape == keys.shape == (local,)
# %% Orbax on every host, and on the first alone where it is told so
with ocp.CheckpointManager(os.path.abspath("all"), options=ocp.CheckpointManagerOptions(max_to_keep=1)) as manager:
    for number in range(2):
        manager.save(number, args=ocp.args.StandardSave({"weights": weights}))
    manager.wait_until_finished()
    manager.restore(manager.latest_step(), args=ocp.args.StandardRestore({"weights": weights}))
if host == 0:
    alone = ocp.options.MultiprocessingOptions(primary_host=0, active_processes={0})
    saver = ocp.Checkpointer(
        ocp.StandardCheckpointHandler(multiprocessing_options=alone), multiprocessing_options=alone
    )
    saver.save(os.path.abspath("first"), {"weights": np.asarray(weights)})
# %% uneven shards, read again and again up to a number of steps
number = 0
while number < 500:
    for mine in [rows() for _ in range(40 + (host == 0))]:
        weights, _ = step(weights, share(mine))
        number += 1
        if number >= 500:
            break
# %% uneven shards, cut to the shortest
batches = [rows() for _ in range(30 + (host == 0))]
fewest = int(multihost_utils.process_allgather(len(batches)).min())
for mine in itertools.islice(batches, fewest):
    weights, _ = step(weights, share(mine))
# %% uneven shards, padded until no host has any left
anyone = jax.pmap(lambda flag: jax.lax.psum(flag, "i"), "i")
left = [rows() for _ in range(3 + (host == 0))]
while anyone(np.full(local, len(left) > 0, "int32"))[0]:
    weights, _ = step(weights, share(left.pop() if left else np.zeros((2 * local, 6), "float32")))
# %% a setting for a child process, and one that changes nothing
import subprocess, sys

os.environ["XLA_FLAGS"] = "--xla_dump_hlo_as_text"
subprocess.run([sys.executable, "-c", "pass"])
os.environ["JAX_PLATFORMS"] = "cpu"
