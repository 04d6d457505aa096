"""Loops whose branches depend on a framework's own state, and failures that a second rehearsal decides."""

import pytest
from check.marked import check_cells, found, stops, with_compiler

pytestmark = with_compiler

START = """import os, jax, jax.numpy as jnp, numpy as np, optax, flax
from flax.training.train_state import TrainState
def new(width):
    return TrainState.create(apply_fn=None, params={"w": jnp.zeros((width, width))}, tx=optax.adam(0.01))
def update(state, x):
    return state.apply_gradients(grads=jax.grad(lambda p: jnp.mean((x @ p["w"] - 1) ** 2))(state.params))
step, seen = jax.jit(update), []
"""
COUNTED = """state, x = new({width}), jnp.ones((1, {width}))
for _ in range(1500):
    state = step(state, x)
    if state.step % 700 == 0: seen.append(int(state.step))
"""
MAPPED = """state, x = jax.tree.map(lambda each: np.stack([each]), new(4)), jnp.ones((1, 8, 4))
mapped = jax.pmap(update)
while int(state.step[0]) < 250:
    state = mapped(state, x)
    if int(state.step[0]) % 120 == 0: seen.append(int(state.step[0]))
"""
SAVED = """import orbax.checkpoint as ocp
options = ocp.CheckpointManagerOptions(save_interval_steps=300, save_on_steps=[77], max_to_keep=3)
state, x = new(4), jnp.ones((8, 4))
with ocp.CheckpointManager(os.path.abspath("saved"), options=options) as manager:
    for number in range(1000):
        state = step(state, x)
        manager.save(number, args=ocp.args.StandardSave(state.params))
seen.append(sorted(manager.all_steps()))
"""
KEPT = """donating, state, x = jax.jit(update, donate_argnums=0), new({width}), jnp.ones((1, {width}))
for number in range(300):
    state = donating(state, x)
    if number % 25 == 20: good = state.params
np.asarray(good["w"])
"""


def test_a_count_in_the_state_and_orbaxs_interval_are_followed_whether_or_not_the_step_runs():
    cells = [START, COUNTED.format(width=4), MAPPED, SAVED, COUNTED.format(width=16384), "raise SystemExit(str(seen))"]
    [stop] = stops(check_cells(cells, tpu="v5e-1"))
    assert "[700, 1400, 120, 240, [300, 600, 900], 700, 1400]" in stop.message


def test_what_a_rare_branch_keeps_is_gone_after_the_next_donation_whether_or_not_the_step_runs():
    report = check_cells([START, KEPT.format(width=4), KEPT.format(width=16384)], tpu="v5e-1")
    assert found(report) == {(2, 5, "error", "donated-buffer"), (3, 5, "error", "donated-buffer")}


def test_a_step_that_was_compiled_ahead_refuses_other_shapes_and_a_new_shape_is_never_taken_for_a_repeat():
    ahead = """state = step(new(4), jnp.ones((8, 4)))
fast = step.lower(state, jnp.ones((8, 4))).compile()
for rows in [8] * 30 + [3]:
    state = fast(state, jnp.ones((rows, 4)))
"""
    late = "state = new(4)\nfor number in range(200):\n    state = step(state, np.ones((8, 4 + (number == 150)), 'f'))"
    report = check_cells([START, ahead, late], tpu="v5e-1")
    assert {(cell, severity) for cell, _, severity, _ in found(report)} == {(2, "error"), (1, "error")}


@pytest.mark.parametrize("legacy_keras", [False, True])
def test_callbacks_meet_every_batch_and_epoch_of_a_fit_that_is_too_long_to_run(legacy_keras):
    program = """import glob, tensorflow as tf, numpy as np
seen = []
class Rare(tf.keras.callbacks.Callback):
    steps = 0
    def on_train_batch_end(self, batch, logs):
        self.steps += 1
        if batch == 300 and self.steps < 500: seen.append((batch, logs["loss"] >= 0))
        if self.steps % 20_000 == 0: seen.append(self.steps)
        if self.steps == 10**6: seen.append("never")
model = tf.keras.Sequential([tf.keras.Input((4,)), tf.keras.layers.Dense(4)])
model.compile("sgd", "mse")
saver = tf.keras.callbacks.ModelCheckpoint("at-{batch}.weights.h5", save_weights_only=True, save_freq=700)
history = model.fit(np.ones((1000, 4)), np.ones((1000, 4)), batch_size=2, epochs=90, callbacks=[Rare(), saver])
raise SystemExit(f"{seen} {sorted(glob.glob('at-*'))} {len(history.history['loss'])}")
"""
    [stop] = stops(check_cells([program], legacy_keras=legacy_keras))
    assert "[(300, True), 20000, 40000] ['at-200.weights.h5', 'at-400.weights.h5'] 90" in stop.message


def test_a_second_save_to_one_path_fails_also_if_orbax_is_imported_before_jax():
    program = """saver, state = ocp.StandardCheckpointer(), new(4)
for number in range(500):
    state = step(state, jnp.ones((8, 4)))
    if number % 100 == 0: saver.save(os.path.abspath("saved"), state.params)
"""
    report = check_cells(["import orbax.checkpoint as ocp\n" + START, program], tpu="v5e-1")
    assert found(report) == {(2, 4, "error", "program-error")}


IN_A_FUNCTION = """def main(state):
    total, x = 0, np.ones((2**18, 4), "float32")
    for _ in range({steps}):
        state, total = step(state, x), total + 1
    {ending}
main(new(4))
"""


@pytest.mark.parametrize(
    ("steps", "ending", "verdict"),
    [
        (200, "jnp.ones(total).reshape(2, 100)", "ready"),
        (200, "[0][total]", "blocked"),
        (10**6, "jnp.ones(total).reshape(1000, 1000)", "inconclusive"),
        (10**6, "jnp.concatenate([state.params['w'], jnp.ones((9, 7))])", "blocked"),
    ],
)
def test_a_second_rehearsal_settles_a_failure_after_a_cut(steps, ending, verdict):
    program = IN_A_FUNCTION.format(steps=steps, ending=ending)
    report = check_cells([START, program], tpu="v5e-1")
    errors = [(cell, line) for cell, line, _, _ in found(report)]
    assert (report.verdict, errors) == (verdict, [(2, 5)] if verdict == "blocked" else [])


def test_a_branch_that_only_real_results_would_take_is_no_error_of_the_programs():
    program = """loss_of = jax.jit(lambda w, x: jnp.mean((x @ w) ** 2))
state, x, saved = new(16384), jnp.ones((1, 16384)), {}
for number in range(100):
    state = step(state, x)
    if number % 10 == 0 and float(loss_of(state.params["w"], x)) < 1e-3: saved["best"] = number
print(saved["best"])
"""
    report = check_cells([START, program], tpu="v5e-1")
    assert (report.verdict, found(report)) == ("inconclusive", set())
