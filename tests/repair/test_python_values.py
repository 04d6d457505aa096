"""Values that a step takes from Python: passed in where that can be done, and otherwise named."""

import random

import numpy as np
import pytest
from repair.programs import at, finding, patches, script, text

from tpuready.records.codes import HostTraining
from tpuready.rehearsal.frames import SourceFile, UserCode
from tpuready.rehearsal.python_state import Fingerprint

LOOP = """
model = keras.Sequential([keras.layers.Dense(1)])
sgd = keras.optimizers.SGD()
{before}
def step(x):
    {inside}
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(model(x)) * {factor}
    sgd.apply_gradients(zip(tape.gradient(loss, model.weights), model.weights))
for epoch in range(9):
    if evaluate() < 0.1:
        {change}
    for x in data:
        step(x)
"""


def offered(factor, change="pass", before="", inside="pass"):
    program = script(LOOP.format(factor=factor, change=change, before=before, inside=inside))
    stack = at(program, "  step(x"), at(program, "apply_gradients")
    [patch] = patches(
        program, finding(program, "step-outside-strategy", "apply_g", "warning", HostTraining(stack=stack))
    )
    return patch


@pytest.mark.parametrize(
    ("factor", "change", "before"),
    [
        ("beta", "beta /= 2", "beta = 1.0"),
        ("epoch", "pass", ""),
        ("beta", "lower()", "beta = 1.0\ndef lower():\n    global beta\n    beta /= 2"),
        ('table["beta"]', 'table["beta"] = 0.5', "table = {}"),
        ("table[-1]", "table.append(0.5)", "table = [1.0]"),
    ],
)
def test_a_name_that_the_loop_may_change_becomes_an_argument(factor, change, before):
    patch, name = offered(factor, change, before), factor.partition("[")[0]
    assert f"def step(x, {name}):" in text(patch.code.program)
    assert patch.proof.frozen == ()


@pytest.mark.parametrize(
    ("factor", "change", "before", "named"),
    [
        ("1", "sgd = keras.optimizers.SGD(0.001)", "", "sgd"),
        ("config.beta", "config.beta = 0.5", "config = load()", "config.beta"),
        ("weight()", "beta = 0.5", "beta = 1.0\ndef weight():\n    return beta", "beta"),
        ("1", "model.layers[0].trainable = False", "", "model.layers[0].trainable"),
        (
            "1",
            "gate.level = 2",
            "class Gate(keras.Layer):\n    def call(self, x):\n        return x * self.level",
            "self.level",
        ),
    ],
)
def test_what_cannot_be_passed_in_is_named(factor, change, before, named):
    assert [each.name for each in offered(factor, change, before).proof.frozen] == [named]


@pytest.mark.parametrize("change", ["best = 0.5", "sgd.learning_rate = 0.1", "history.append(1)", "beta.assign(0.5)"])
def test_what_the_step_does_not_read_from_python_may_change(change):
    patch = offered("beta", change, "beta = tf.Variable(1.0)\nhistory = []")
    assert "def step(x):" in text(patch.code.program)
    assert patch.proof.frozen == ()


@pytest.mark.parametrize("draw", ["rng.uniform()", "np.random.rand(1, 4) + 1", "random.gauss(0, 1)"])
def test_a_draw_on_the_host_is_made_by_the_caller(draw):
    before = "import random\nimport numpy as np\nrng = np.random.default_rng()"
    repaired = text(offered("gain", before=before, inside=f"gain = {draw}").code.program)
    assert "def step(x, gain):" in repaired
    assert repaired.count(draw) == 1
    assert repaired.index(draw) > repaired.index("for x in")


def test_a_step_that_was_a_graph_already_goes_on_with_its_first_values():
    patch = offered("beta", "beta /= 2", "beta = 1.0\n@tf.function")
    assert "def step(x):" in text(patch.code.program)
    assert patch.proof.frozen == ()


WATCHED = """
class Counter:
    calls = 0
rng, own, counter, seen, table, steps = np.random.default_rng(), random.Random(), Counter(), set(), {"log": []}, 0
counter.total = 0
before = Fingerprint(code)
%s
found = [(each.kind, each.name) for each in Fingerprint(code).changes_since(before)]
"""


@pytest.mark.parametrize(
    ("action", "found"),
    [
        ("sum(range(9))", []),
        ("rng.normal()", [("drawn", "rng")]),
        ("own.random()", [("drawn", "own")]),
        ("np.random.rand()", [("drawn", "numpy.random")]),
        ("random.random()", [("drawn", "random")]),
        ("steps += 1", [("written", "steps")]),
        ("counter.total += 1", [("written", "counter.total")]),
        ("Counter.calls += 1", [("written", "Counter.calls")]),
        ("seen.add(1)", [("written", "seen")]),
        ("table['log'].append(1)", [("written", "table['log']")]),
    ],
)
def test_a_fingerprint_shows_what_a_call_has_changed(action, found):
    code = UserCode()
    code.sources["watched.py"] = SourceFile("watched.py", None, None)
    names = {"__name__": "__main__", "np": np, "random": random, "Fingerprint": Fingerprint, "code": code}
    exec(compile(WATCHED % action, "watched.py", "exec"), names)
    assert names["found"] == found
