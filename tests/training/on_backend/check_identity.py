"""A run resumes itself, however its process differs, and no other run."""

import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
from images.pictures import flat, save
from keras import callbacks, layers, ops, optimizers
from training.on_backend import stored_program
from training.on_backend.small import CROSSENTROPY, contents, data, dense, distance, use

import tpuready
from tpuready.records.errors import UsageError
from tpuready.train.training import identity
from tpuready.train.training.checkpoints import Checkpoints

BACKEND = keras.backend.backend()
PROGRAM = """
CONFIG = {"epochs": 1, "offset": 1}
SCALE, TABLE = 2.0, np.arange(3, dtype="float32")
class Gain(keras.Layer):
    def call(self, inputs):
        @ops.custom_gradient
        def reversed_gradient(values):
            return values, lambda *given, upstream=None: -0.5 * (given[0] if upstream is None else upstream)
        return reversed_gradient(inputs) * 3.0
class Falling(optimizers.schedules.LearningRateSchedule):
    def __call__(self, step):
        return 0.1 / (1.0 + ops.cast(step, "float32"))
class Warmup(callbacks.Callback):
    def __init__(self, top):
        self.top, self.seen = top, []
    def on_epoch_begin(self, epoch, logs=None):
        self.seen.append(epoch)
        self.model.optimizer.optimizers[1].learning_rate = self.top * (epoch + CONFIG["offset"])
keras.utils.set_random_seed(0)
inputs = keras.Input((5,))
first, second = layers.Dense(5, "tanh")(inputs), layers.Dense(5, trainable=False)(inputs)
hidden = layers.Dropout(0.1)(layers.LeakyReLU(0.2)(first + second))
hidden = layers.Lambda(lambda features: features * 4.0)(Gain()(hidden))
models = {"body": keras.Model(inputs, hidden), "head": keras.Sequential([layers.Dense(3)])}
def objective(batch, shift=7):
    logits = models["head"](models["body"](batch.x, training=batch.training)) * SCALE + TABLE
    loss = ops.sparse_categorical_crossentropy(batch.y, logits, from_logits=True) + shift
    return {"body": loss, "head": loss}, logits
chosen = {"body": optimizers.SGD(Falling()), "head": optimizers.AdamW(0.01)}
metrics = [keras.metrics.SparseTopKCategoricalAccuracy(2), "accuracy"]
trainer = tpuready.Trainer(models, objective=objective, optimizer=chosen, metrics=metrics)
x, y = data(12)
options = dict(batch_size=8, validation_data=data(8, seed=1), class_weight={0: 2.0}, callbacks=[Warmup(0.02)])
history = trainer.fit(x, y, checkpoints=FOLDER, verbose=0, **options).history
"""
EDITS = {
    "a global": ("= 2.0,", "= 2.5,", "the constant 2, now 2.5"),
    "a default": ("shift=7", "shift=8", "the constant 7, now 8"),
    "an array": ("np.arange(3,", "np.arange(1, 4,", "an array with other values"),
    "the objective": ("* SCALE +", "/ SCALE +", "computes something else"),
    "the wiring": ("first + second", "first + first + 0 * second", "computes something else"),
    "a lambda": ("* 4.0", "* 5.0", "the constant 4, now 5"),
    "a layer's code": ("* 3.0", "* 1.5", "the constant 3, now 1.5"),
    "a gradient": ("-0.5 *", "-0.25 *", "the constant -0.5, now -0.25"),
    "a slope": ("LeakyReLU(0.2)", "LeakyReLU(0.3)", "negative_slope was 0.2, now 0.3"),
    "a regularizer": ("Dense(3)", "Dense(3, bias_regularizer='l2')", "bias_regularizer"),
    "an activity regularizer": ("Dense(3)", "Dense(3, activity_regularizer='l2')", "activity_regularizer"),
    "a constraint": ("Dense(3)", "Dense(3, kernel_constraint='non_neg')", "kernel_constraint"),
    "an initializer": ("Dense(3)", "Dense(3, kernel_initializer='he_normal')", "kernel_initializer"),
    "a frozen layer": (", trainable=False", "", "trainable was False, now True"),
    "frozen weights": ("x, y =", "models['body'].non_trainable_weights[1].assign(np.ones(5)); x, y =", "frozen layers"),
    "a schedule": ("0.1 / (1.0", "0.1 / (2.0", "a learning-rate schedule had the constant 1, now 2"),
    "an optimizer": ("AdamW(0.01)", "Lion(0.01)", "was AdamW, now Lion"),
    "a rate": ("AdamW(0.01)", "AdamW(0.02)", "learning_rate was 0.01, now 0.02"),
    "a rate set later": ("x, y =", "chosen['head'].learning_rate = 0.5; x, y =", "was 0.01, now 0.5"),
    "weight decay": ("x, y =", "chosen['head'].exclude_from_weight_decay(var_names=['bias']); x, y =", "variables"),
    "a metric": ("Accuracy(2)", "Accuracy(1)", "k was 2, now 1"),
    "a callback's setting": ("Warmup(0.02)", "Warmup(0.03)", "Warmup.top was 0.02, now 0.03"),
    "a callback's code": ("(epoch + C", "(epoch * C", "Warmup.on_epoch_begin"),
    "what a callback reads": ('"offset": 1', '"offset": 2', "offset was 1, now 2"),
    "a callback less": ("[Warmup(0.02)]", "[]", "it had the callback Warmup"),
    "a callback more": ("[Warmup(", "[callbacks.ReduceLROnPlateau(), Warmup(", "had no callback ReduceLROnPlateau"),
    "one value": ("options =", "x[11, 4] += 1e-3; options =", "the x of its data differs"),
    "the labels": ("fit(x, y,", "fit(x, y[::-1],", "the y of its data differs"),
    "class weights": ("{0: 2.0}", "{1: 2.0}", "class_weight"),
    "the validation data": ("seed=1", "seed=2", "of its validation_data differs"),
    "validation weights": ("data(8, seed=1)", "(*data(8, seed=1), np.ones(8))", "sample_weight of its validation"),
    "no validation": ("data(8, seed=1)", "None", "validation_data was arrays, now None"),
}


def run(folder, source=PROGRAM, name="train.py"):
    scope = {**globals(), "FOLDER": folder}
    exec(compile(source, name, "exec"), scope)
    return scope["history"]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    tpuready.connect("cpu", devices=8, quiet=True)
    use(1)
    folder = tmp_path_factory.mktemp("finished")
    return folder, run(folder)


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_is_refused_and_named(finished, edit):
    use(1)
    old, new, message = EDITS[edit]
    before = contents(finished[0])
    with pytest.raises(UsageError, match=message):
        run(finished[0], PROGRAM.replace(old, new))
    assert contents(finished[0]) == before


def test_names_comments_cores_and_the_folders_place_do_not_count(finished, tmp_path, capsys):
    shutil.copytree(finished[0], tmp_path / "moved")
    source = "\n\n# a comment\n" + PROGRAM.replace("objective", "goal").replace("goal=", "objective=")
    source = source.replace("logits", "scores").replace("from_scores", "from_logits").replace("{0: 2.0}", "{'0': 2}")
    source = source.replace("self.seen.append(epoch)", "# another\n        self.seen.append(epoch)")
    source = source.replace('"epochs": 1', '"epochs": 5')
    assert run(tmp_path / "moved", source, "renamed.py") == finished[1]
    [line] = capsys.readouterr().err.splitlines()
    assert "nothing is left to train" in line
    assert "Not compared" not in line


def test_other_first_weights_are_named_but_resume(finished, capsys):
    use(1)
    assert run(finished[0], PROGRAM.replace("set_random_seed(0)", "set_random_seed(1)")) == finished[1]
    assert "the weights that it started from" in capsys.readouterr().err


def test_after_an_upgrade_the_source_stands_in_for_the_trace(finished, monkeypatch, capsys):
    use(1)
    monkeypatch.setattr(identity, "__version__", "9.0")
    monkeypatch.setattr(identity.Graph, "text", lambda graph: "other operations")
    assert run(finished[0]) == finished[1]
    assert "Not compared with the stored run: what the objective or a model computes" in capsys.readouterr().err
    with pytest.raises(UsageError, match=r"objective\.SCALE was 2\.0, now 2\.5"):
        run(finished[0], PROGRAM.replace("= 2.0,", "= 2.5,"))


@pytest.mark.parametrize("number", [1, 2])
def test_a_run_that_another_process_stored_ends_as_an_unbroken_one(tmp_path, capsys, number):
    use(1)
    shutil.copytree(Path(__file__).parents[1] / f"stored/format-{number}-{BACKEND}", tmp_path / "run")
    assert Checkpoints(tmp_path / "run").latest().format == number
    weights, history = stored_program.train(tmp_path / "run")
    assert ("Not compared" in capsys.readouterr().err) == (number == 1)
    expected_weights, expected = stored_program.train(None)
    assert distance(weights, expected_weights) < 1e-5
    for name, values in expected.items():
        assert history[name] == pytest.approx(values, abs=1e-5)
    stored_program.train(tmp_path / "run")
    assert "Not compared" not in capsys.readouterr().err


def test_statistics_that_round_differently_and_numbered_metrics_resume(tmp_path):
    use(1)
    x, y = data(64, classes=2)

    def train(order, epochs):
        scaling = layers.Normalization()
        scaling.adapt(x[order])
        model = keras.Sequential([keras.Input((5,)), scaling, layers.Dense(1, "sigmoid")])
        trainer = tpuready.Trainer(model, "binary_crossentropy", metrics=[keras.metrics.Recall()])
        return trainer.fit(x, y, epochs=epochs, checkpoints=tmp_path, verbose=0).history

    train(slice(None), 1)
    assert [len(values) for values in train(slice(None, None, -1), 2).values()] == [2, 2]
    with pytest.raises(UsageError, match="an array with other values"):
        train(slice(60), 2)


def test_one_trainer_takes_its_run_up_again_unless_the_user_changed_the_rate(tmp_path):
    use(1)
    optimizer = optimizers.SGD(0.1)
    trainer = tpuready.Trainer(dense(), CROSSENTROPY, optimizer)
    options = {"callbacks": [callbacks.LearningRateScheduler(lambda _, rate: rate / 2)], "checkpoints": tmp_path}
    for epochs in (1, 1, 2):
        trainer.fit(*data(8), epochs=epochs, verbose=0, **options)
    assert float(optimizer.learning_rate.numpy()) == pytest.approx(0.025)
    optimizer.learning_rate = 0.5
    for _ in range(2):
        with pytest.raises(UsageError, match=r"learning_rate was 0\.1, now 0\.5"):
            trainer.fit(*data(8), epochs=3, verbose=0, **options)


def test_a_stream_that_cannot_be_recognised_trains_on_but_hands_back_no_old_results(tmp_path, capsys):
    use(1)
    trainer, noise, (x, y) = tpuready.Trainer(dense(), CROSSENTROPY, "sgd"), np.random.default_rng(0), data(8)

    def train(folder, epochs, **options):
        batches = iter(lambda: (x + noise.random(), y), None)
        return trainer.fit(
            batches, epochs=epochs, steps_per_epoch=1, checkpoints=tmp_path / folder, verbose=0, **options
        )

    train("alone", 1)
    assert train("alone", 2).epoch == [0, 1]
    assert "Not compared with the stored run: the rows of data" in capsys.readouterr().err
    with pytest.raises(UsageError, match="nothing shows that it is the same"):
        train("alone", 2)
    assert [train("validated", 1, validation_data=(x, y)).epoch for _ in range(2)] == [[0], [0]]


def folder_of(root, shades):
    for name, shade in shades.items():
        for number in range(4):
            save(root / name / f"{number}.png", flat(shade + number))
    return tpuready.ImageFolder(root, size=2, batch_size=4)


def test_validation_follows_the_training_classes_and_pictures_count_by_content(tmp_path):
    use(1)
    training = folder_of(tmp_path / "a", {"blue": 0, "green": 120, "red": 240})
    validation = folder_of(tmp_path / "b", {"green": 120, "red": 240})

    def train(training, validation):
        model = keras.Sequential([keras.Input((2, 2, 3)), layers.GlobalAveragePooling2D(), layers.Dense(3)])
        model.set_weights([np.tile([[-9.0, 0.0, 9.0]], (3, 1)), np.array([6.0, 0.0, -19.0])])
        trainer = tpuready.Trainer(model, CROSSENTROPY, optimizers.SGD(0.0), metrics=["accuracy"])
        return trainer, trainer.fit(training, validation_data=validation, checkpoints=tmp_path / "run", verbose=0)

    trainer, history = train(training, validation)
    assert history.history["val_accuracy"] == [1]
    assert trainer.evaluate(validation)["accuracy"] == 1
    assert trainer.fit(validation, verbose=0).history["accuracy"] == [1]
    other = folder_of(tmp_path / "c", {"green": 120, "white": 250})
    with pytest.raises(UsageError, match="has the class white"):
        trainer.evaluate(other)

    shutil.move(tmp_path / "a", tmp_path / "moved")
    training = tpuready.ImageFolder(tmp_path / "moved", size=2, batch_size=4)
    assert train(training, validation)[1].history == history.history
    with pytest.raises(UsageError, match="12 images changed"):
        train(folder_of(tmp_path / "d", {"blue": 240, "green": 0, "red": 120}), validation)
    save(tmp_path / "b/red/0.png", flat(7))
    with pytest.raises(UsageError, match=r"1 image changed: red/0\.png"):
        train(training, validation)


def test_classes_that_are_numbered_otherwise_matter_only_to_an_objective_that_reads_labels(tmp_path):
    use(1)
    training, other = folder_of(tmp_path / "a", {"a": 0, "b": 9}), folder_of(tmp_path / "b", {"b": 0, "c": 9})
    model = keras.Sequential([keras.Input((2, 2, 3)), layers.Dense(3)])
    trainer = tpuready.Trainer(model, objective=lambda batch: ops.square(model(batch.x) - batch.x))
    assert "val_loss" in trainer.fit(training, validation_data=other, verbose=0).history

    class Flow:
        class_indices = {"b": 0, "c": 1}  # noqa: RUF012

        def __iter__(self):
            return iter(other)

    model = keras.Sequential([keras.Input((2, 2, 3)), layers.Flatten(), layers.Dense(2)])
    with pytest.raises(UsageError, match="numbers its classes as b, c, but the training data as a, b"):
        tpuready.Trainer(model, CROSSENTROPY).fit(training, validation_data=Flow())
