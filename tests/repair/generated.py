"""Training loops put together from parts, and what they compute on real CPU cores."""

import json
import random
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np

LAYERS = {
    "dense": "",
    "batch norm": "keras.layers.BatchNormalization(), ",
    "layer norm": "keras.layers.LayerNormalization(), ",
    "centred": "keras.layers.Lambda(lambda h: h - tf.reduce_mean(h, axis=0, keepdims=True)), ",
}
LOSSES = {
    "mean": "tf.reduce_mean(tf.square(guess - y))",
    "sum": "tf.reduce_sum(tf.square(guess - y)) / 32",
    "object": "keras.losses.Huber()(y, guess)",
    "decayed": "tf.reduce_mean(tf.abs(guess - y)) + 0.01 * tf.nn.l2_loss(model.weights[0])",
    "decayed sum": "tf.reduce_sum(tf.square(guess - y)) / 32 + 1e-3 * tf.nn.l2_loss(model.weights[0])",
    "root": "tf.sqrt(tf.reduce_mean(tf.square(guess - y)))",
    "masked": "tf.reduce_sum(tf.square(guess - y) * tf.sign(60 - y)) / tf.reduce_sum(tf.sign(60 - y))",
    "pairs": "tf.reduce_mean(tf.square(guess - tf.transpose(y)))",
}
# The thresholds are met only by the outliers of a later batch.
CLIPPING = {
    "none": ("", ""),
    "norm": ("grads, _ = tf.clip_by_global_norm(grads, 15.0)", ""),
    "value": ("grads = [tf.clip_by_value(each, -8.0, 8.0) for each in grads]", ""),
    "optimizer": ("", ", clipnorm=12.0"),
}
OPTIMIZERS = {"sgd": "SGD(0.01", "momentum": "SGD(0.003, momentum=0.9", "adam": "Adam(0.01, epsilon=1e-3"}
# What comes before the step, a line in the step, a term of the loss, and a line at the start of each epoch.
PYTHON = {
    "none": ("", "", "", ""),
    "annealed": ("", "", " * weight", "weight = 1 / (epoch + 1)"),
    "late": ("weight = 1.0", "", " * weight", "if len(log) > 9 and sum(map(len, log)) % 2 == 0: weight = 0.25"),
    "attribute": ("class Settings: weight = 1.0", "", " * Settings.weight", "Settings.weight *= 0.5"),
    "entry": ('settings = {"weight": 1.0}', "", ' * settings["weight"]', "settings.update(weight=0.5**epoch)"),
    "draw": ("rng = np.random.default_rng(1)", "gain = rng.uniform(0.5, 1.5)", " * gain", ""),
    "rare draw": ("import random\nrandom.seed(3)", "x = -x if random.random() < 0.1 else x", "", ""),
    "frozen": ("", "", "", "model.layers[0].trainable = epoch < 2"),
}
# What the step returns, and how the loop reads it.
RESULTS = {
    "loss": ("loss", "[result]"),
    "rows": ("loss, guess", "[result[0], result[1][-1, 0]]"),
    "count": ('{"loss": loss, "near": tf.reduce_sum(tf.cast(guess > y, tf.int32))}', "result.values()"),
    "largest": ("tf.reduce_max(guess)", "[result]"),
    "metric": ("loss", "[seen.result()]"),
}
FEEDS = {
    "full batches": "for x, y in tf.data.Dataset.from_tensor_slices((xs, ys)).batch(32, drop_remainder=True):",
    "short batch": "for x, y in tf.data.Dataset.from_tensor_slices((xs, ys)).batch(32):",
    "slices": "for x, y in ((xs[at : at + 32], ys[at : at + 32]) for at in range(0, 160, 32)):",
}
PARTS = {
    "layers": LAYERS,
    "loss": LOSSES,
    "clipping": CLIPPING,
    "optimizer": OPTIMIZERS,
    "python": PYTHON,
    "results": RESULTS,
    "feed": FEEDS,
}
PROGRAM = """\
import keras
import numpy as np
import tensorflow as tf

resolver = tf.distribute.cluster_resolver.TPUClusterResolver(tpu="local")
tf.tpu.experimental.initialize_tpu_system(resolver)
strategy = tf.distribute.TPUStrategy(resolver)

keras.utils.set_random_seed(0)
xs = np.random.default_rng(0).normal(size=(174, 4)).astype("float32")
ys = xs.sum(axis=1, keepdims=True)
ys[100:105] = 60
model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(6, "tanh"), {layers}keras.layers.Dense(1)])
optimizer = keras.optimizers.{optimizer}{threshold})
seen = keras.metrics.Mean()
{before}


def step(x, y):
    {inside}
    with tf.GradientTape() as tape:
        guess = model(x, training=True)
        loss = ({loss}){term}
    grads = tape.gradient(loss, model.trainable_weights)
    {clip}
    optimizer.apply_gradients(zip(grads, model.trainable_weights))
    {count}
    return {returned}


log = []
for epoch in range(3):
    {each_epoch}
    {feed}
        result = step(x, y)
        log.append([float(each) for each in {read}])
"""
_ON_CORES = """
import json, runpy, sys
import logical_cores
logical_cores.pretend(8)
for path in sys.argv[1:]:
    names = runpy.run_path(path)
    print(json.dumps([[w.tolist() for w in names["model"].get_weights()], names["log"]]))
"""


def plain(**choices):
    """Return the choices for the most ordinary loop, with some changed."""
    return {kind: next(iter(parts)) for kind, parts in PARTS.items()} | choices


def drawn(seed):
    """Return choices of which about half are not the ordinary one."""
    chance = random.Random(seed)
    return plain(**{kind: chance.choice(list(parts)) for kind, parts in PARTS.items() if chance.random() < 0.6})


def program(choices):
    chosen = {kind: PARTS[kind][name] for kind, name in choices.items()}
    fields = {kind: chosen[kind] for kind in ("layers", "loss", "optimizer", "feed")}
    fields |= zip(("clip", "threshold"), chosen["clipping"], strict=True)
    fields |= zip(("before", "inside", "term", "each_epoch"), chosen["python"], strict=True)
    fields |= zip(("returned", "read"), chosen["results"], strict=True)
    text = PROGRAM.format(count="seen.update_state(loss)" * (choices["results"] == "metric"), **fields)
    return "".join(line for line in textwrap.dedent(text).splitlines(True) if line.strip(" ") != "\n" or line == "\n")


def disagreements(pairs):
    """Run pairs of scripts with 8 logical CPUs for cores, and return the pairs whose weights or logs differ."""
    paths = [str(Path(path).absolute()) for pair in pairs for path in pair]
    done = subprocess.run(
        [sys.executable, "-c", _ON_CORES, *paths],
        cwd=Path(__file__).parent,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr[-4000:]
    runs = [json.loads(line) for line in done.stdout.splitlines()]
    return [pair for pair, old, new in zip(pairs, runs[::2], runs[1::2], strict=True) if not _agree(old, new)]


def _agree(old, new):
    arrays = zip([*old[0], old[1]], [*new[0], new[1]], strict=True)
    return all(np.allclose(before, after, rtol=2e-3, atol=2e-4) for before, after in arrays)
