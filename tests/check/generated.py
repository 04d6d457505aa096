"""Training programs put together from everyday parts, and the verdicts that plain Python allows for them.

Whether a program crashes is never stated here: it follows from its parts and numbers, and only running it tells. The
parts in the `SET_ASIDE` tables are for measuring, and must not be used while the check is being tuned.
"""

import random
import re
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import tpuready

DATA = """\
rng = np.random.default_rng(0)
X = rng.standard_normal((ROWS, 8), "float32")
Y = X @ np.ones((8, 2), "float32")
"""
# Each defines `train(x, y)`, which returns the loss, and `weights()`.
FRAMEWORKS = {
    "jax": """
        import jax
        import jax.numpy as jnp

        @jax.jit
        def update(w, x, y):
            loss, grads = jax.value_and_grad(lambda w: jnp.mean((x @ w - y) ** 2))(w)
            return w - 0.01 * grads, loss

        state = {"w": jnp.zeros((8, 2))}

        def train(x, y):
            state["w"], loss = update(state["w"], x, y)
            return loss

        def weights():
            return np.asarray(state["w"])
        """,
    "nnx": """
        import optax
        from flax import nnx

        model = nnx.Linear(8, 2, rngs=nnx.Rngs(0))
        optimizer = nnx.Optimizer(model, optax.sgd(0.01), wrt=nnx.Param)

        @nnx.jit
        def update(model, optimizer, x, y):
            loss, grads = nnx.value_and_grad(lambda model: ((model(x) - y) ** 2).mean())(model)
            optimizer.update(model, grads)
            return loss

        def train(x, y):
            return update(model, optimizer, x, y)

        def weights():
            return np.asarray(model.kernel[...])
        """,
    "tensorflow": """
        import tensorflow as tf

        try:
            strategy = tf.distribute.TPUStrategy(tf.distribute.cluster_resolver.TPUClusterResolver("local"))
        except Exception:
            strategy = tf.distribute.get_strategy()
        with strategy.scope():
            w = tf.Variable(tf.zeros((8, 2)))
            optimizer = tf.keras.optimizers.SGD(0.01)

        @tf.function
        def train(x, y):
            def on_core(x, y):
                with tf.GradientTape() as tape:
                    loss = tf.reduce_mean((x @ w - y) ** 2)
                optimizer.apply_gradients([(tape.gradient(loss, w), w)])
                return loss

            return strategy.reduce("MEAN", strategy.run(on_core, args=(x, y)), axis=None)

        def weights():
            return w.numpy()
        """,
    "keras": """
        os.environ["KERAS_BACKEND"] = "jax"
        import keras

        keras.utils.set_random_seed(0)
        model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(2)])
        model.compile(keras.optimizers.SGD(0.01), "mse")

        def weights():
            return model.get_weights()[0]
        """,
}
# Each defines `next_batch()`.
FEEDS = {
    "one batch": """
        def next_batch():
            return X[:16], Y[:16]
        """,
    "random rows": """
        def next_batch():
            rows = rng.integers(0, ROWS, 16)
            return X[rows], Y[rows]
        """,
    "cursor": """
        cursor = 0

        def next_batch():
            global cursor
            cursor = 16 if cursor + 16 > ROWS else cursor + 16
            return X[cursor - 16 : cursor], Y[cursor - 16 : cursor]
        """,
    "finite iterator": """
        batches = iter([(X[at : at + 16], Y[at : at + 16]) for at in range(0, ROWS, 16)] * 6)

        def next_batch():
            return next(batches)
        """,
}
FEEDS_SET_ASIDE = {
    "queue": """
        waiting = collections.deque(range(0, ROWS, 16))

        def next_batch():
            at = waiting.popleft()
            waiting.append(at)
            return X[at : at + 16], Y[at : at + 16]
        """,
}
# Each runs TURN with `step` and `loss` set.
TRAINING = "loss = float(train(*next_batch()))\n"
LOOPS = {
    "range": "for step in range(STEPS):\n    TURN",
    "from one": "for step in range(1, STEPS + 1):\n    TURN",
    "while": "step = 0\nwhile step < STEPS:\n    step = step + 1\n    TURN",
    "epochs": "step = 0\nfor epoch in range(STEPS // 20):\n    for _ in range(20):\n        step += 1\n        TURN",
    "break": "for step in itertools.count():\n    TURN\n    if step >= STEPS:\n        break",
}
LOOPS_SET_ASIDE = {
    "countdown": "left = STEPS\nwhile left:\n    left -= 1\n    step = STEPS - left\n    TURN",
    "zip": "for step, _ in zip(itertools.count(1), 'x' * STEPS):\n    TURN",
}
_CALLBACK = """\
class Watcher(keras.callbacks.Callback):
    def on_{event}_end(self, number, logs=None):
        global step, loss, best, kept
        step, loss = step + 1, float(logs["loss"])
        TURN

step = 0
model.fit(X[:{rows}], Y[:{rows}], batch_size=16, epochs={epochs}, callbacks=[Watcher()], verbose=0)"""
FITS = {
    "each epoch": _CALLBACK.format(event="epoch", rows=32, epochs="STEPS"),
    "each batch": _CALLBACK.format(event="train_batch", rows=320, epochs="STEPS // 20"),
}
EVENTS = {
    "periodic": "step % EVERY == 0",
    "period's end": "(step + 1) % EVERY == 0",
    "milestones": "step in (EVERY, 2 * EVERY, 3 * EVERY)",
    "late": "step > STEPS - EVERY",
    "improved": "loss < best * 0.5",
    "converged": "loss < 0.01",
    "nested": "step % EVERY == 0 and len(history) < 3",
}
EVENTS_SET_ASIDE = {"doubling": "step and not step & (step - 1)", "never": "loss > 1e6"}
ACTIONS = {
    "log": "history.append(loss)",
    "table": 'table.setdefault("loss", []).append(loss)',
    "keep the best": "best, kept = loss, weights()",
    "save": 'np.save(f"weights_{step}.npy", weights())\nsaved.append(f"weights_{step}.npy")',
    "rotate": 'np.save(f"{step}.npy", weights())\nsaved.append(f"{step}.npy")\nsaved[2:] and os.remove(saved.pop(0))',
    "rotate wrongly": 'np.save(f"{step}", weights())\nsaved.append(f"{step}")\nsaved[2:] and os.remove(saved[0])',
    "save to one folder": 'os.mkdir("saved")',
    "schedule": "history.append([0.1, 0.01, 0.001, 0.0001][len(history)])",
    "misspelt": "history.apend(loss)",
}
ACTIONS_SET_ASIDE = {
    "report once": 'open("report.txt", "x").close()',
    "compare with the last": "history.append(loss)\nhistory[3:] and print(history[-1] / history[-4])",
}
ENDINGS = {
    "loss": "print(loss)",
    "least": "print(min(history, default=None))",
    "latest": "print(history[-1])",
    "fourth": "print(history[3])",
    "table": 'print(min(table["loss"]))',
    "best weights": "print(kept.shape)",
    "reload": "print(np.load(saved[-1]).shape)",
    "count": "assert step >= STEPS - 20, step",
}
ENDINGS_SET_ASIDE = {"stack": "print(np.stack([np.load(name) for name in saved]).shape)"}
_READS = {"latest": "log", "fourth": "log", "table": "table", "best weights": "keep the best", "reload": "save"}
"""The action that an ending reads the work of. Most programs have it."""


def program(seed, set_aside=False):
    """Return a program's text, and the names of its parts."""
    chance, names = random.Random(seed), []

    def choose(parts, others=()):
        table = parts | dict(others) if set_aside else parts
        names.append(chance.choice(list(table)))
        return textwrap.dedent(table[names[-1]]).strip("\n") + "\n"

    framework = choose(FRAMEWORKS)
    fits = names[0] == "keras"
    feed, loop = ("", choose(FITS)) if fits else (choose(FEEDS, FEEDS_SET_ASIDE), choose(LOOPS, LOOPS_SET_ASIDE))
    ending = choose(ENDINGS, ENDINGS_SET_ASIDE)
    needed = _READS.get(names[-1])
    actions = [ACTIONS[needed]] if needed and chance.random() < 0.9 else []
    actions += [choose(ACTIONS, ACTIONS_SET_ASIDE) for _ in range(chance.randint(1 - len(actions), 1))]
    turn = "" if fits else TRAINING
    for action in actions:
        turn += f"if {choose(EVENTS, EVENTS_SET_ASIDE).strip()}:\n{textwrap.indent(action.strip(), '    ')}\n"
    loop = re.sub(r"(?m)^( +)TURN$", lambda place: textwrap.indent(turn, place[1]).rstrip(), loop)
    steps = chance.choice([60, 200, 1000])
    head = "import collections\nimport itertools\nimport os\n\nimport numpy as np\n\n"
    head += f"ROWS, STEPS, EVERY = 1024, {steps}, {chance.choice([7, steps // 5, steps // 2, steps * 2])}\n"
    state = 'history, table, saved, best, kept = [], {}, [], float("inf"), None\n'
    return "\n".join([head + DATA, framework, feed, state + loop + ending]), names


@dataclass(frozen=True)
class Outcome:
    """What plain Python and a check made of one program."""

    crash_lines: tuple[int, ...]
    """The program's own lines in the traceback, if it crashed."""
    verdict: str
    error_lines: tuple[int, ...]

    @property
    def judgement(self):
        if self.verdict == "inconclusive":
            return "undecided"
        if not self.crash_lines:
            return "right" if self.verdict == "ready" else "false alarm"
        if self.verdict == "ready":
            return "false ready"
        return "right" if set(self.error_lines) & set(self.crash_lines) else "wrong line"


def outcome(text):
    """Check a program for a TPU of one core, and then run it, in the working folder."""
    Path("train.py").write_text(text)
    report = tpuready.check("train.py", tpu="v5e-1")
    errors = tuple(each.location.line for each in report.findings if each.severity == "error")
    return Outcome(crash_lines("train.py"), report.verdict, errors)


def crash_lines(path):
    """Run a program to its end in its own folder, and return its lines in the traceback if it crashes."""
    path = Path(path).absolute()
    done = subprocess.run([sys.executable, path], cwd=path.parent, capture_output=True, text=True, check=False)
    lines = re.findall(rf'File "{re.escape(str(path))}", line (\d+)', done.stderr) if done.returncode else []
    assert lines or not done.returncode, done.stderr[-2000:]
    return tuple(map(int, lines))
