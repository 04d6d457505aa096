"""A new name takes the old arguments, and nothing else on the line is touched."""

import ast
import importlib.util
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from repair.programs import IMPORTS, patches, script, text

from tpuready.catalogue import signatures
from tpuready.scan.removed_api import scan

MODEL = "model = keras.Sequential()\n"


def repaired(line, head=MODEL):
    program = script(head + line + "\n", IMPORTS)
    while (found := scan([program])) and (offered := patches(program, found[0])):
        program = offered[0].code.program
    return text(program).splitlines()[-1]


@pytest.mark.parametrize(
    ("line", "wanted"),
    [
        ("model.predict_generator(g, 2)", "model.predict(g, steps=2)"),
        ("model.fit_generator(g, 10, 3, 0)", "model.fit(g, steps_per_epoch=10, epochs=3, verbose=0)"),
        ("model.fit_generator(generator=g, epochs=3, workers=4)", "model.fit(x=g, epochs=3)"),
        (
            "model.evaluate_generator(g, 5, None, 10, 1, False, 1)",
            "model.evaluate(g, steps=5, callbacks=None, verbose=1)",
        ),
        ("model.fit_generator(*given)", "model.fit_generator(*given)"),
        ("train = model.fit_generator", "train = model.fit_generator"),
        ('keras.layers.CuDNNLSTM(8, "zeros")', 'keras.layers.LSTM(8, kernel_initializer="zeros")'),
        ("tf.gfile.Copy(oldpath=a, newpath=b)", "tf.io.gfile.copy(src=a, dst=b)"),
        ("keras.optimizers.Adam(lr=CFG.lr)", "keras.optimizers.Adam(learning_rate=CFG.lr)"),
        ("log(dict(lr=1), keras.optimizers.SGD(lr=lr))", "log(dict(lr=1), keras.optimizers.SGD(learning_rate=lr))"),
        ("log = dict(lr=model.optimizer.lr * CFG.lr)", "log = dict(lr=model.optimizer.learning_rate * CFG.lr)"),
        ("model.fit(load(workers=2), workers=2)", "model.fit(load(workers=2))"),
    ],
)
def test_an_edit_follows_the_signature_and_the_binding(line, wanted):
    assert repaired(line) == wanted


def test_the_calls_of_an_imported_name_keep_their_arguments():
    head = "from keras.layers import CuDNNGRU\n"
    assert repaired('CuDNNGRU(8, "zeros")', head) == 'CuDNNGRU(8, kernel_initializer="zeros")'


def parameters(package, file, *path):
    """Read a function's parameters from an installed package's source."""
    node = ast.parse(Path(importlib.util.find_spec(package).origin).parent.joinpath(file).read_text(encoding="utf-8"))
    for name in path:
        node = next(each for each in node.body if getattr(each, "name", None) == name)
    return [each.arg for each in node.args.args if each.arg != "self"]


OF_MODELS = {
    f"{name}_generator": (
        parameters("tf_keras", "src/engine/training.py", "Model", f"{name}_generator"),
        parameters("keras", "src/trainers/trainer.py", "BaseTrainer", name),
    )
    for name in ("fit", "evaluate", "predict")
}
OF_LAYERS = {
    f"keras.layers.CuDNN{name}": (
        parameters("tf_keras", f"src/layers/rnn/cudnn_{name.lower()}.py", f"CuDNN{name}", "__init__"),
        parameters("keras", f"src/layers/rnn/{name.lower()}.py", name, "__init__"),
    )
    for name in ("LSTM", "GRU")
}


@pytest.mark.parametrize("name", [*OF_MODELS, *OF_LAYERS])
def test_the_table_has_the_installed_signatures(name):
    (old, new), row = (OF_MODELS | OF_LAYERS)[name], signatures.changed()[name]
    kept = [row.renamed.get(each, each) for each in old if each not in row.idle]
    assert list(row.old) == old
    assert kept[: row.same] == new[: row.same]
    assert set(kept) <= set(new)


@given(st.sampled_from(list(OF_MODELS)), st.data())
def test_every_argument_reaches_the_parameter_of_its_name(name, data):
    old, new = OF_MODELS[name]
    count = data.draw(st.integers(1, len(old)))
    named = data.draw(st.lists(st.sampled_from(old[count:]), unique=True)) if old[count:] else []
    call = f"model.{name}({', '.join([*old[:count], *(f'{each}={each}' for each in named)])})"
    rewritten = ast.parse(repaired(call)).body[0].value
    bound = dict(zip(new, rewritten.args, strict=False)) | {each.arg: each.value for each in rewritten.keywords}
    wanted = {"x" if each == "generator" else each: each for each in (*old[:count], *named)}
    assert {key: value.id for key, value in bound.items()} == {key: wanted[key] for key in wanted if key in new}
