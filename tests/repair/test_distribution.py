"""Rewrites of scopes, loops and the values that steps return."""

import textwrap

import pytest
from repair.measurements import effects, of_a_loop, repaired, revised
from repair.programs import IMPORTS, SET_UP, at, changed, expect, finding, notebook, patches, script, text

from tpuready.records.codes import Facts, HostTraining, OutsideScope
from tpuready.records.failures import Raised
from tpuready.records.observations import Operation, SameRandomness, StepInfo, UnscopedVariable
from tpuready.records.trials import Mixing


def outside(program, made, used):
    unscoped = UnscopedVariable("kernel", "model", (at(program, made),))
    return finding(program, "variable-outside-scope", made, facts=OutsideScope(unscoped, stack=(at(program, used),)))


def test_a_functional_model_moves_whole_and_its_strings_stay():
    program = script(
        '''
        def main():
          inputs = keras.Input((4,))
          dense = keras.layers.Dense(2, name="""a
        b""")  # the head
          outputs = dense(inputs)

          model = keras.Model(inputs, outputs)
          model.summary()
          model.compile("sgd", "mse")
          data = load()
          model.fit(data)
        '''
    )
    [patch] = patches(program, outside(program, "outputs = dense", "fit"))
    assert text(patch.code.program) == SET_UP + (
        "def main():\n  with strategy.scope():\n    inputs = keras.Input((4,))\n"
        '    dense = keras.layers.Dense(2, name="""a\nb""")  # the head\n    outputs = dense(inputs)\n\n'
        '    model = keras.Model(inputs, outputs)\n    model.summary()\n    model.compile("sgd", "mse")\n'
        "  data = load()\n  model.fit(data)\n"
    )


def test_a_late_set_up_moves_above_the_model():
    program = script(
        """
        model = keras.Sequential([keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        print(model)

        # Connect.
        tpu = tf.distribute.cluster_resolver.TPUClusterResolver("local")
        tf.tpu.experimental.initialize_tpu_system(tpu)
        strategy = tf.distribute.TPUStrategy(tpu)
        model.fit(data)
        """,
        IMPORTS,
    )
    [patch] = patches(program, outside(program, "Sequential", "fit"))
    firsts = [line.split()[0].partition("(")[0] for line in text(patch.code.program).split("\n")[2:] if line]
    assert firsts == [
        *("#", "tpu", "tf.tpu.experimental.initialize_tpu_system", "strategy"),
        *("with", "model", "model.compile", "print", "model.fit"),
    ]


def test_a_late_set_up_takes_its_environment_along():
    source = """
        model = keras.Sequential([keras.layers.Dense(1)])
        os.environ["TPU_NAME"] = "local"
        strategy = tf.distribute.TPUStrategy(tf.distribute.cluster_resolver.TPUClusterResolver())
        model.fit(data)
        """
    program = script(source, IMPORTS + "import os\n")
    [patch] = patches(program, outside(program, "Sequential", "fit"))
    assert [line[:2] for line in text(patch.code.program).splitlines()[3:] if line] == ["os", "st", "wi", "  ", "mo"]
    program = script(source.replace('"local"', "model.name"), IMPORTS + "import os\n")
    assert not patches(program, outside(program, "Sequential", "fit"))


@pytest.mark.parametrize(
    "between", ["keras.utils.set_random_seed(1)", "other = keras.layers.Dense(2)", "keras.config.floatx = 'float16'"]
)
def test_a_model_does_not_move_below_what_would_give_it_other_weights(between):
    program = script(f"model = keras.Sequential()\n{between}\nwith strategy.scope():\n    pass\nmodel.fit(data)\n")
    [patch] = patches(program, outside(program, "Sequential", "fit"))
    assert text(patch.code.program).index("model =") < text(patch.code.program).index(between)


def test_compile_joins_the_scope_above_it():
    program = script('with strategy.scope():\n    model = keras.Sequential()\nmodel.compile("sgd")\nmodel.fit(data)\n')
    expect(program, outside(program, "compile", "fit"), '-model.compile("sgd")\n+    model.compile("sgd")')


def test_metrics_that_the_step_uses_move_too():
    program = script(
        """
        adam = keras.optimizers.Adam()
        seen = keras.metrics.Mean()
        other = keras.metrics.Mean()
        def step(x):
            adam.apply_gradients(x)
            seen.update_state(x)
        strategy.run(step)
        """
    )
    [patch] = patches(program, outside(program, "Adam", "run"))
    assert "    seen = keras.metrics.Mean()\nother =" in text(patch.code.program)


def test_no_scope_without_a_strategy_in_sight():
    program = script(
        "def connect():\n    strategy = tf.distribute.TPUStrategy(r)\nmodel = keras.Sequential()\nmodel.fit(x)\n",
        IMPORTS,
    )
    assert not patches(program, outside(program, "Sequential", "fit"))


PARTS = """
model = keras.Sequential([keras.layers.Dense(1)])
sgd = keras.optimizers.SGD()
data = tf.data.Dataset.from_tensor_slices((xs, ys)).batch(32)
"""
STEP = """
def step(x, y):
    with tf.GradientTape() as tape:
        guess = model(x)
        loss = tf.reduce_mean(tf.square(guess - y))
    sgd.apply_gradients(zip(tape.gradient(loss, model.weights), model.weights))
    return loss, guess
"""


def on_host(program, *pieces):
    stack = tuple(at(program, piece) for piece in pieces)
    return finding(program, "step-outside-strategy", pieces[-1], "warning", HostTraining(stack=stack))


def test_a_tape_loop_keeps_its_update_and_its_log():
    program = script(PARTS + STEP + "for n, (x, y) in enumerate(data):\n    loss, guess = step(x, y)\n")
    [patch] = patches(program, on_host(program, "= step(x", "apply_gradients"))
    measured = of_a_loop({(0,): 2.0, (1,): [1.0] * 32}, {(0,): 2.0, (1,): [1.0] * 4})
    wanted = textwrap.dedent(
        """
        -model = keras.Sequential([keras.layers.Dense(1)])
        -sgd = keras.optimizers.SGD()
        +with strategy.scope():
        +    model = keras.Sequential([keras.layers.Dense(1)])
        +    sgd = keras.optimizers.SGD()
        -    sgd.apply_gradients(zip(tape.gradient(loss, model.weights), model.weights))
        +        loss_share = loss / strategy.num_replicas_in_sync
        +    sgd.apply_gradients(zip(tape.gradient(loss_share, model.weights), model.weights))
        -for n, (x, y) in enumerate(data):
        -    loss, guess = step(x, y)
        +@tf.function
        +def distributed_step(x, y):
        +    results = strategy.run(step, args=(x, y))
        +    return (
        +        strategy.reduce("MEAN", results[0], axis=None),
        +        strategy.gather(results[1], axis=0),
        +    )
        +for n, (x, y) in enumerate(strategy.experimental_distribute_dataset(data)):
        +    loss, guess = distributed_step(x, y)
        +
        """
    )
    assert changed(program, revised(patch, measured).code.program) == wanted.strip("\n")


def tape_loop(step=STEP, parts=PARTS):
    program = script(parts + step + "for x, y in data:\n    step(x, y)\n")
    return patches(program, on_host(program, "    step(x", "apply_gradients"))[0]


def test_a_step_that_is_also_called_elsewhere_is_left():
    program = script(PARTS + STEP + "if rarely:\n  step(a, b)\nfor x, y in data:\n    step(x, y)\n")
    assert not patches(program, on_host(program, "    step(x", "apply_gradients"))


def test_a_short_batch_weighs_each_cores_mean_by_its_rows():
    assert "mean_over_cores" not in text(revised(tape_loop(), of_a_loop({}, {})).code.program)
    assert "loss = mean_over_cores(loss, x)" in text(revised(tape_loop(), of_a_loop({}, {}, short=True)).code.program)


def mended(patch, *mixings, more=()):
    """Return the text after a trial that has shown some mixing, each at the last line with a piece of text."""
    first = of_a_loop({}, {})
    tried = revised(patch, first).code.program
    found = [Mixing(kind, "", at(tried, piece), **fields) for kind, piece, fields in mixings]
    return text(revised(patch, first, repaired(effects("whole", {}), mixings=found, more=more)).code.program)


def test_gradients_are_added_up_before_they_are_clipped():
    clipping = "grads = tape.gradient(loss, model.weights)\n    sgd.apply_gradients(zip(clip(grads), model.weights))"
    step = STEP.replace("sgd.apply_gradients(zip(tape.gradient(loss, model.weights), model.weights))", clipping)
    lines = mended(tape_loop(step), ("gradient", "clip(", {})).splitlines()
    assert '    grads = tf.distribute.get_replica_context().all_reduce("SUM", grads)' in lines
    assert any("[(gradient / strategy.num_replicas_in_sync, weight) for" in line for line in lines)


def test_the_step_takes_over_the_clipping_that_its_optimizer_would_do_on_each_core():
    patch = tape_loop(parts=PARTS.replace("SGD()", "SGD(clipnorm=1.0)"))
    repaired_text = mended(patch, ("gradient", "apply_gradients", {"in_optimizer": True}))
    assert "SGD()" in repaired_text
    assert "[tf.clip_by_norm(each, 1.0) for each in tf.distribute.get_replica_context().all_reduce(" in repaired_text


def test_a_loss_object_gives_on_a_core_what_it_gave_for_the_batch():
    step = STEP.replace("tf.reduce_mean(tf.square(guess - y))", "mse(y, guess)")
    repaired_text = text(tape_loop(step, PARTS + "mse = keras.losses.MeanSquaredError()\n").code.program)
    assert 'MeanSquaredError(reduction="none")' in repaired_text
    assert "loss = tf.reduce_mean(mse(y, guess))" in repaired_text


def test_only_the_batch_norm_of_the_step_is_synchronized():
    parts = PARTS.replace("Dense(1)", "BatchNormalization()") + "other = keras.layers.BatchNormalization()\n"
    repaired_text = mended(tape_loop(parts=parts), ("rows", "Sequential", {"layer": "BatchNormalization"}))
    assert "BatchNormalization(synchronized=True)])" in repaired_text
    assert "other = keras.layers.BatchNormalization()" in repaired_text


def test_each_core_gets_seeds_of_its_own():
    shared = SameRandomness(None, Operation("StatelessRandomUniformV2", None, "Dropout"))
    assert "seed_each_core(model)\nfor x, y in" in mended(tape_loop(), more=[shared])


def test_batches_that_the_loop_also_reads_are_shared_at_the_call():
    program = script(PARTS + STEP + "for x, y in data:\n    step(x, y)\n    print(len(x))\n")
    [patch] = patches(program, on_host(program, "    step(x", "apply_gradients"))
    assert "for x, y in data:\n    distributed_step(shared_among_cores(x), shared_among_cores(y))" in text(
        patch.code.program
    )


def test_a_model_given_as_an_argument_is_not_shared():
    program = script(PARTS + STEP.replace("(x, y)", "(model, x, y)") + "for x, y in data:\n    step(model, x, y)\n")
    [patch] = patches(program, on_host(program, "    step(model", "apply_gradients"))
    assert "strategy.run(lambda x, y: step(model, x, y), args=(x, y))" in text(patch.code.program)
    assert "    model = keras.Sequential" in text(patch.code.program)


def test_a_step_written_out_in_its_loop_becomes_a_function():
    program = notebook(
        SET_UP + PARTS + "mean = keras.metrics.Mean()",
        """
        for epoch in range(2):
            for x, y in data:
                with tf.GradientTape() as tape:
                    loss = tf.reduce_sum(model(x) - y) / 32  # all rows
                grads = tape.gradient(loss, model.weights)
                sgd.apply_gradients(zip(grads, model.weights))
                mean.update_state(loss)
                print(float(loss))
        """,
    )
    [patch] = patches(program, on_host(program, "apply_gradients"))
    patch = revised(patch, of_a_loop({(): 2.0}, {(): 0.25}, averages=False))
    assert "    mean = keras.metrics.Mean()" in patch.code.program.cells[0].source
    assert patch.code.program.cells[1].source.split("\n") == [
        "def train_step(x, y):",
        "    with tf.GradientTape() as tape:",
        "        loss = tf.reduce_sum(model(x) - y) / 32  # all rows",
        "    grads = tape.gradient(loss, model.weights)",
        "    sgd.apply_gradients(zip(grads, model.weights))",
        "    mean.update_state(loss)",
        "    return loss",
        "",
        "@tf.function",
        "def distributed_train_step(x, y):",
        '    return strategy.reduce("SUM", strategy.run(train_step, args=(x, y)), axis=None)',
        "",
        "for epoch in range(2):",
        "    for x, y in strategy.experimental_distribute_dataset(data):",
        "        loss = distributed_train_step(x, y)",
        "        print(float(loss))",
    ]


@pytest.mark.parametrize("effect", ["print(loss)", "history.append(loss)", "loss.numpy()", "self.count += 1"])
def test_a_step_with_python_effects_is_not_traced(effect):
    step = STEP.replace("    return", f"    {effect}\n    return")
    program = script("history = []" + PARTS + step + "for x, y in data:\n    step(x, y)\n")
    assert not patches(program, on_host(program, "    step(x", "apply_gradients"))


def test_the_step_is_decorated_where_its_caller_cannot_be():
    program = script(STEP + "def epoch():\n    for batch in data:\n        print(strategy.run(step, args=batch))\n")
    expect(program, finding(program, "run-outside-function", "strategy.run"), "+@tf.function")
    [patch] = patches(program, finding(program, "run-outside-function", "strategy.run"))
    assert "@tf.function\ndef step" in text(patch.code.program)


def test_a_plain_data_set_is_distributed():
    program = script(PARTS + "for batch in data:\n    train(batch)\n")
    step = StepInfo("step", (at(program, "train("),), (), 8, framework="TensorFlow")
    found = finding(program, "step-outside-strategy", "train(", facts=Facts(step=step))
    wanted = "-for batch in data:\n+for batch in strategy.experimental_distribute_dataset(data):"
    expect(program, found, wanted, unsafe=True)


def per_replica(program, piece):
    return finding(
        program, "per-replica-value", piece, facts=Facts(raised=Raised(("TypeError",), "", (at(program, piece),)))
    )


@pytest.mark.parametrize(
    ("whole", "shard", "wanted"),
    [
        ({(): 2.0}, {(): 0.25}, 'strategy.reduce("SUM", strategy.run(step, args=(x,)), axis=None)'),
        ({(): 2.0}, {(): 2.0}, 'strategy.reduce("MEAN", strategy.run(step, args=(x,)), axis=None)'),
        ({(): [1] * 32}, {(): [1] * 4}, "strategy.gather(strategy.run(step, args=(x,)), axis=0)"),
        ({(): 7}, {(): 7}, "strategy.experimental_local_results(strategy.run(step, args=(x,)))[0]"),
        (
            {("a",): 2.0, ("b",): 2.0},
            {("a",): 2.0, ("b",): 0.25},
            '"b": strategy.reduce("SUM", per_core["b"], axis=None)',
        ),
    ],
)
def test_results_are_combined_as_they_were_measured(whole, shard, wanted):
    program = script(PARTS + "def step(x):\n    return mystery(x)\nprint(strategy.run(step, args=(x,)))\n")
    [patch] = patches(program, per_replica(program, "print"))
    assert wanted in text(revised(patch, of_a_loop(whole, shard)).code.program)


def test_a_result_that_is_already_reduced_is_not_summed_again():
    program = script(
        PARTS + STEP + 'loss, guess = strategy.run(step, args=b)\nstrategy.reduce("MEAN", loss, None)\nguess.numpy()\n'
    )
    [patch] = patches(program, per_replica(program, "guess.numpy"))
    patch = revised(patch, of_a_loop({(0,): 2.0, (1,): [1.0] * 32}, {(0,): 2.0, (1,): [1.0] * 4}))
    assert changed(program, patch.code.program) == "+guess = strategy.gather(guess, axis=0)"


def test_a_strategy_is_known_by_its_use_whatever_it_is_called():
    program = script(
        "tpus = connect()\nwith tpus.scope():\n    pass\n" + STEP + "tpus.run(step, args=batch)\n", IMPORTS
    )
    expect(program, finding(program, "run-outside-function", "tpus.run"), "+@tf.function")
