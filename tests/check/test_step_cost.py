"""Whether a step is run depends on how often its loops really turn."""

from check.marked import check_cells, found, stops, with_compiler

pytestmark = with_compiler

SET_UP = """\
import tensorflow as tf
resolver = tf.distribute.cluster_resolver.TPUClusterResolver("local")
tf.tpu.experimental.initialize_tpu_system(resolver)
strategy = tf.distribute.TPUStrategy(resolver)
with strategy.scope():
    w = tf.Variable(tf.eye(768))

def multiplied(turns):
    x = w + 0
    for _ in tf.range(turns):
        x = x @ w
    return x[0, 0]

def short():
    return multiplied(2)

def long():
    return multiplied(100_000)

def run(step):
    return float(tf.function(lambda: strategy.reduce("MEAN", strategy.run(tf.function(step)), None))())
"""


def test_a_tensorflow_loop_of_two_turns_is_run_and_a_long_one_is_not():
    report = check_cells([SET_UP, "assert run(short) == 1", "assert run(long) == 0.5"])
    assert (found(report), stops(report)) == (set(), [])
    assert [item.message.partition(" is ")[0] for item in report.unchecked if "too large" in item.message] == ["long"]
