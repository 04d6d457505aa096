"""Rewrites of a loss's reduction and scale, and of sizes inside the step."""

import pytest
from repair.programs import at, expect, finding, patches, script, text

from tpuready.records.codes import GlobalBatch, LabelRange, WrongScale

STEP = """
def step(x, y):
    with tf.GradientTape() as tape:
        loss = {loss}
    grads = tape.gradient(loss, weights)
    sgd.apply_gradients(zip(grads, weights))
    return loss
"""


def scaling(program, piece, factor, applied="apply_gradients"):
    return finding(program, "loss-scaling", piece, "warning", WrongScale(factor, at(program, applied)))


def test_every_call_of_a_loss_object_is_averaged():
    program = script(
        "mse = keras.losses.MeanSquaredError()\ndef test(x):\n    return mse(x, x)" + STEP.format(loss="mse(y, x)")
    )
    [patch] = patches(program, finding(program, "loss-reduction", "loss = mse"))
    assert 'MeanSquaredError(reduction="none")' in text(patch.code.program)
    assert text(patch.code.program).count("tf.nn.compute_average_loss(tf.reshape(mse(") == 2
    assert not patch.changes


def test_a_loss_object_that_fit_also_uses_is_left():
    program = script("mse = keras.losses.MeanSquaredError()\nmodel.compile(loss=mse)" + STEP.format(loss="mse(y, x)"))
    assert not patches(program, finding(program, "loss-reduction", "loss = mse"))


def test_a_mean_is_scaled_for_the_gradient_only():
    program = script(STEP.format(loss="tf.reduce_mean(x - y)"))
    expect(
        program,
        scaling(program, "reduce_mean", 8),
        """
        -    grads = tape.gradient(loss, weights)
        +        loss_share = loss / strategy.num_replicas_in_sync
        +    grads = tape.gradient(loss_share, weights)
        """,
        unsafe=True,
    )


def test_a_second_division_goes():
    program = script(STEP.format(loss="tf.nn.compute_average_loss(x) / strategy.num_replicas_in_sync"))
    [patch] = patches(program, scaling(program, "loss = ", 1 / 8))
    assert "loss = tf.nn.compute_average_loss(x)\n" in text(patch.code.program)


def test_a_loss_function_for_fit_is_scaled_unless_it_is_a_metric_too():
    source = "def mine(a, b):\n    return tf.reduce_mean(a - b) + 1\nmodel.compile(loss=mine{})\nmodel.fit(x)\n"
    program = script(source.format(""))
    [patch] = patches(program, scaling(program, "reduce_mean", 8, "fit"))
    assert "return (tf.reduce_mean(a - b) + 1) / strategy.num_replicas_in_sync" in text(patch.code.program)
    program = script(source.format(", metrics=[mine]"))
    assert not patches(program, scaling(program, "reduce_mean", 8, "fit"))


@pytest.mark.parametrize(
    ("head", "rows"),
    [
        ("def step(real):", "tf.shape(real)[0]"),
        ("def step(self, data):\n    real, _ = data", "tf.shape(real)[0]"),
        ('def step(batch):\n    real = batch["image"]', 'tf.shape(batch["image"])[0]'),
        ("def step():\n    real = 1", "BATCH // strategy.num_replicas_in_sync"),
    ],
)
def test_the_global_batch_goes_from_shapes_and_stays_in_averages(head, rows):
    body = """
    noise = tf.random.normal([{0}, 64])
    labels = tf.ones(({0}, 1))
    return tf.nn.compute_average_loss(real + noise, global_batch_size=BATCH) / BATCH
"""
    program = script("BATCH = 8 * strategy.num_replicas_in_sync\n" + head + body.format("BATCH"))
    patch = patches(program, finding(program, "shape-mismatch", "real + noise", facts=GlobalBatch(64)))[0]
    assert text(patch.code.program).endswith(body.format(rows))
    assert not patch.changes


@pytest.mark.parametrize(("high", "wanted"), [(5, ["Dense(6)"]), (9, [])])
def test_only_labels_that_count_from_one_get_another_class(high, wanted):
    program = script("model = keras.Sequential([keras.layers.Dense(5), keras.layers.Dense(5)])\nmodel.fit(x)\n")
    found = finding(program, "label-out-of-range", "fit", facts=LabelRange("label", 1, high, 5))
    assert [text(each.code.program).split("layers.")[-1][:8] for each in patches(program, found)] == wanted
