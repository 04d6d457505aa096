"""Rewrites of scopes, loops and the values that steps return."""

import pytest
from repair.programs import IMPORTS, SET_UP, at, expect, finding, notebook, patches, script, text

from tpuready.records.codes import Facts, HostTraining, OutsideScope
from tpuready.records.observations import Raised, StepInfo, UnscopedVariable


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
    expect(
        program,
        on_host(program, "= step(x", "apply_gradients"),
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
        """,
    )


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
    ("result", "wanted"),
    [
        ("tf.reduce_sum(model(x)) / 32", 'reduce("SUM"'),
        ("tf.nn.compute_average_loss(model(x)) + tf.add_n(model.losses)", 'reduce("SUM"'),
        ("tf.reduce_mean(model(x)) / strategy.num_replicas_in_sync", 'reduce("SUM"'),
        ("tf.reduce_mean(model(x)) + 0.1 * sum(model.losses)", 'reduce("MEAN"'),
        ("tf.reduce_sum(model(x)) / tf.cast(tf.shape(x)[0], tf.float32)", 'reduce("MEAN"'),
        ("tf.argmax(model(x), -1)", "gather("),
        ("tf.reduce_sum(model(x), axis=1)", "gather("),
        ("mystery(x)", None),
    ],
)
def test_results_are_combined_by_what_they_are(result, wanted):
    program = script(PARTS + f"def step(x):\n    return {result}\nprint(float(strategy.run(step, args=(x,))))\n")
    found = [text(patch.code.program) for patch in patches(program, per_replica(program, "print"))]
    assert [f"print(float(strategy.{wanted}" in each for each in found] == ([True] if wanted else [])


def test_a_result_that_is_already_reduced_is_not_summed_again():
    program = script(
        PARTS + STEP + 'loss, guess = strategy.run(step, args=b)\nstrategy.reduce("MEAN", loss, None)\nguess.numpy()\n'
    )
    expect(program, per_replica(program, "guess.numpy"), "+guess = strategy.gather(guess, axis=0)")


def test_a_strategy_is_known_by_its_use_whatever_it_is_called():
    program = script(
        "tpus = connect()\nwith tpus.scope():\n    pass\n" + STEP + "tpus.run(step, args=batch)\n", IMPORTS
    )
    expect(program, finding(program, "run-outside-function", "tpus.run"), "+@tf.function")
