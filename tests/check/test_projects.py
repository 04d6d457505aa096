"""Whole checks of programs in the shape of real projects."""

from pathlib import Path

import pytest
from check.marked import check_cells, found, stops, with_compiler

import tpuready

pytestmark = with_compiler

START = """import jax, jax.numpy as jnp, numpy as np
loss = lambda w, x: jnp.mean((x @ w - 1) ** 2)
step = jax.jit(lambda w, x: w - 0.01 * jax.grad(loss)(w, x))
w, x = jnp.zeros((4, 1)), jnp.ones((8, 4))
"""


def messages(report, code):
    return [item.message for item in report.unchecked if item.code == code]


def test_a_fault_in_a_rare_branch_is_found():
    loop = "for i in range(10**6):\n    w = step(w, x)\n    if i % 5000 == 4999:\n        step(w, jnp.ones((8, 5)))"
    report = check_cells([START, loop], tpu="v5e-1")
    assert (report.verdict, [each.code for each in report.findings]) == ("blocked", ["shape-mismatch"])


def test_a_module_runs_in_its_package_with_its_tools_and_what_never_ran_is_listed():
    Path("project").mkdir()
    Path("project/__init__.py").write_text("RATE = 0.1\n")
    Path("project/model.py").write_text(START + "def unused():\n    return 1\n")
    Path("project/train.py").write_text(
        "import sys, wandb, livelossplot\n"
        "from . import RATE\n"
        "from .model import step, w, x\n"
        "run = wandb.init(config={'steps': int(sys.argv[2]), 'rate': RATE})\n"
        "for i in range(run.config.steps):\n"
        "    w = step(w, x)\n"
        "    run.log({'w': w})\n"
        "    if i < 0:\n"
        "        livelossplot.PlotLosses()\n"
        "        break\n"
    )
    report = tpuready.check("project.train", "v5e-1", module=True, arguments=["--steps", "500"])
    assert (report.verdict, report.findings, len(messages(report, "stand-in"))) == ("ready", (), 2)
    assert [text.replace("\\", "/") for text in messages(report, "never-ran")] == [
        "these lines of project/train.py never ran: 9-10",
        "these lines of project/model.py never ran: 6",
    ]
    as_script = tpuready.check("project/train.py", "v5e-1")
    assert as_script.verdict == "inconclusive" and "-m project.train" in as_script.reason


@pytest.mark.parametrize("use", ["jnp.ones(4) @ livelossplot.values", "np.stack([row for row in livelossplot.rows()])"])
def test_a_value_from_an_inert_module_grounds_no_finding(use):
    report = check_cells([START + "step(w, x)", f"import livelossplot\n{use}"], tpu="v5e-1")
    assert (report.verdict, report.findings) == ("inconclusive", ()) and "livelossplot" in report.reason


def test_an_inert_callback_goes_through_fit(monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    program = """import keras, numpy as np
from wandb.integration.keras import WandbMetricsLogger
model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(4)])
model.compile("sgd", "mse")
model.fit(np.ones((32, 4)), np.ones((32, 4)), epochs=9, callbacks=[WandbMetricsLogger(log_freq=5)])
"""
    assert check_cells([program], tpu="v5e-1").verdict == "ready"


@pytest.mark.parametrize("legacy_keras", [False, True])
def test_a_cheap_fit_runs_every_epoch(legacy_keras):
    program = """import tensorflow as tf, numpy as np
seen = []
class Rare(tf.keras.callbacks.Callback):
    calls = 0
    def on_epoch_end(self, epoch, logs):
        self.calls += 1
        if (epoch + 1) % 40 == 0: seen.append((epoch, float(logs["loss"]) >= 0))
        if self.calls == 70: seen.append(epoch)
model = tf.keras.Sequential([tf.keras.Input((4,)), tf.keras.layers.Dense(4)])
model.compile("sgd", "mse")
history = model.fit(np.ones((32, 4)), np.ones((32, 4)), epochs=90, callbacks=[Rare()])
raise SystemExit(f"{seen} of {len(history.history['loss'])}")
"""
    assert (
        "[(39, True), 69, (79, True)] of 90" in check_cells([program], legacy_keras=legacy_keras).unchecked[0].message
    )


def test_text_that_would_be_downloaded_is_made_up_and_not_left_behind():
    fetch = "!wget -q https://example.org/a.txt -P data\nimport urllib.request\n"
    read = "urllib.request.urlretrieve('https://example.org/b.txt', 'b.txt')\nassert open('data/a.txt').read()\n"
    report = check_cells([START, fetch + read + "assert open('b.txt').read()\nstep(w, x)"], tpu="v5e-1")
    assert (report.verdict, len(messages(report, "stand-in"))) == ("ready", 2)
    assert [path.name for path in Path().iterdir()] == ["cells.ipynb"]


def test_an_exception_that_is_only_printed_is_the_reason_why_no_step_ran():
    program = "import traceback\ntry:\n    int('many')\nexcept Exception:\n    traceback.print_exc()"
    report = check_cells([program])
    assert (report.verdict, report.findings) == ("inconclusive", ())
    assert "cell 1:3" in report.reason and "ValueError: invalid literal" in report.reason


def test_a_command_that_fails_is_no_error_of_the_program():
    report = check_cells(["import subprocess, sys\nsubprocess.run([sys.executable, '-c', 'exit(1)'], check=True)"])
    assert (report.verdict, report.findings) == ("inconclusive", ())


def test_tokens_in_a_bucket_are_made_up_for_gfile():
    read = """import tensorflow as tf
vocab_size, tokens = 99, np.frombuffer(tf.io.gfile.GFile("gs://corpus/train.bin", "rb").read(), np.uint16)
step(w, tokens[:32].reshape(8, 4))
"""
    assert check_cells([START, read], tpu="v5e-1").verdict == "ready"


def test_a_pmap_over_all_cores_of_a_pod_is_an_error_and_its_step_is_still_judged():
    mapped = "jax.pmap(step, in_axes=(None, 0))(w, np.ones((jax.device_count(), 8, 4), 'float32'))"
    report = check_cells([START, mapped], tpu="v5e-16")
    assert found(report) == {(2, 1, "error", "not-addressable")}
    assert [(step.compiled, step.inputs[0].shape) for step in report.steps] == [(True, (8, 4))]


def test_a_small_pallas_kernel_gives_its_true_result():
    kernel = """from jax.experimental import pallas as pl
def add_one(source, target):
    target[...] = source[...] + 1
block, rows = pl.BlockSpec((8, 128), lambda i: (i, 0)), jnp.ones((32, 128))
shape = jax.ShapeDtypeStruct(rows.shape, rows.dtype)
call = pl.pallas_call(add_one, shape, grid=(4,), in_specs=[block], out_specs=block)
assert (jax.jit(call)(rows) == 2).all() and (call(rows) == 2).all()
"""
    report = check_cells([START, kernel], tpu="v5e-1")
    assert (report.verdict, found(report), stops(report), messages(report, "numerics")) == ("ready", set(), [], [])
