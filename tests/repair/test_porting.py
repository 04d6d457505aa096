"""Moving a `fit` program to JAX."""

from dataclasses import replace

import pytest
from repair.programs import SET_UP, finding, notebook, repairer, script, text

from tpuready.records.findings import Report, Step
from tpuready.repair import porting

TRAINING = """\
with strategy.scope():
    model = tf.keras.Sequential([tf.keras.layers.Dense(1)])
model.fit(tf.data.Dataset.range(64).map(lambda x: tf.square(x)).batch(8 * strategy.num_replicas_in_sync))
"""
MOVED = """\
strategy = keras.distribution.DataParallel()
keras.distribution.set_distribution(strategy)
with strategy.scope():
    model = keras.Sequential([keras.layers.Dense(1)])
model.fit(tf.data.Dataset.range(64).map(lambda x: tf.square(x)).batch(8 * len(keras.distribution.list_devices())))
"""
HEAD = 'import os\n\nos.environ["KERAS_BACKEND"] = "jax"\n\nimport keras\nimport tensorflow as tf\n'


@pytest.mark.parametrize(
    "set_up",
    [
        """\
tpu = tf.distribute.cluster_resolver.TPUClusterResolver("grpc://" + os.environ["COLAB_TPU_ADDR"])
tf.tpu.experimental.initialize_tpu_system(tpu)
strategy = tf.distribute.TPUStrategy(tpu)
""",
        """\
try:
    tpu = tf.distribute.cluster_resolver.TPUClusterResolver()
    print("on", tpu.master())
except ValueError:
    tpu = None
if tpu:
    tf.config.experimental_connect_to_cluster(tpu)
    strategy = tf.distribute.TPUStrategy(tpu)
else:
    strategy = tf.distribute.get_strategy()
""",
        """\
def pick():
    try:
        return tf.distribute.TPUStrategy(tf.distribute.cluster_resolver.TPUClusterResolver.connect())
    except ValueError:
        return tf.distribute.MirroredStrategy()
strategy = pick()
""",
    ],
)
def test_the_set_up_goes_and_the_pipeline_stays(set_up):
    moved = porting.translated(script(set_up + TRAINING, "import tensorflow as tf\n"), 8)[1].program
    assert text(moved) == HEAD + MOVED
    assert porting.translated(moved, 8)[1].program == moved


def test_what_else_a_branch_does_stays():
    program = notebook(
        "import os\nos.environ['TF_USE_LEGACY_KERAS'] = '1'\n"
        "import tensorflow as tf\nfrom tensorflow.keras import layers",
        """
        tpu = tf.distribute.cluster_resolver.TPUClusterResolver()
        if tpu is not None:
            strategy = tf.distribute.TPUStrategy(tpu)
            size = 128
        else:
            strategy = tf.distribute.get_strategy()
            size = 16
        """,
        "tf.keras.backend.clear_session()\n%time model.fit(x, batch_size=size)",
    )
    imports, set_up, training = (cell.source for cell in porting.translated(program, 8)[1].program.cells)
    assert "tensorflow" not in imports  # Colab's TPU machines have none
    assert "LEGACY" not in imports
    assert imports.index("KERAS_BACKEND") < imports.index("import keras") < imports.index("from keras import layers")
    assert "size = 128\nelse:" in set_up
    assert set_up.startswith("tpu = jax.devices() if jax.default_backend() == 'tpu' else None\n")
    assert (
        training == "keras.backend.clear_session()\nkeras.distribution.set_distribution(strategy)\n"
        "%time model.fit(x, batch_size=size)"
    )


def test_each_line_that_cannot_move_is_named():
    program = script(
        """
        def helper(x):
            return tf.square(x)  # stuck
        class Mine(keras.layers.Layer):
            def call(self, x):
                return tf.nn.relu(helper(x))  # stuck
        class Model(keras.Model):
            def train_step(self, data):  # stuck
                return {}
        def loss(a, b):
            return tf.keras.backend.mean(a - b)  # stuck
        def load(x):
            return tf.cast(x, tf.float32)
        inputs = keras.Input((4,))
        doubled = tf.concat(inputs, 0)  # stuck
        outputs = keras.layers.Lambda(lambda x: tf.abs(x))(inputs)  # stuck
        model.compile(loss=loss)
        model.fit(data.map(load))
        strategy.run(step)  # stuck
        print(strategy.extended.worker_devices)  # stuck
        """
    )
    marked = [number for number, line in enumerate(text(program).split("\n"), 1) if "# stuck" in line]
    assert [each.location.line for each in porting.translated(program, 8).findings] == marked


def move(check):
    return porting.move(script(TRAINING + "later()\n", SET_UP), repairer(check), 8)


READY = Report("ready", "v5e-8", None, steps=(Step("train_step", (), True, 1, 2),))


def test_a_move_needs_a_compiled_step():
    assert "DataParallel" in text(move(lambda program: READY).program)
    stuck = move(lambda program: Report("inconclusive", "v5e-8", None, reason="no data"))
    assert [each.help for each in stuck.findings] == ["no data"]


def test_an_error_counts_against_the_move_unless_the_original_has_it():
    def broken(program):
        return replace(READY, verdict="blocked", findings=(finding(program, "program-error", "later"),))

    assert move(broken).report.verdict == "blocked"
    stuck = move(lambda program: broken(program) if "DataParallel" in text(program) else READY)
    assert [each.location.line for each in stuck.findings] == [7]


def test_a_program_that_leaves_keras_to_another_module_is_stuck():
    program = script("from models import build\nbuild().fit(tf.ones((8, 1)), epochs=1)\n", "import tensorflow as tf\n")
    [found] = porting.translated(program, 8).findings
    assert found.code == "cannot-move"
