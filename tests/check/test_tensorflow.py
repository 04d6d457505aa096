"""Whole checks, with the real TensorFlow and the real compiler."""

from pathlib import Path

import pytest
from check.marked import PROGRAMS, cells_of, check_cells, expected, found, stops, with_compiler

import tpuready

pytestmark = with_compiler
EXAMPLE = Path(__file__).parents[2] / "examples/broken/lost_shape.py"
both_versions = pytest.mark.parametrize("legacy", [False, True], ids=["keras3", "tf_keras"])


@both_versions
def test_legal_programs_get_no_error(legacy):
    cells = cells_of("legal.py")
    report = check_cells(cells, legacy_keras=legacy)
    assert (found(report), stops(report)) == (expected(cells), [])
    assert [step.compiled for step in report.steps] == [True] * max(len(report.steps), len(cells) - 2)


@both_versions
def test_the_usual_idioms_get_no_finding(legacy):
    report = check_cells(cells_of("idioms.py"), legacy_keras=legacy)
    assert (report.verdict, found(report), stops(report)) == ("ready", set(), [])


@both_versions
def test_mobilenet_fits(legacy):
    report = tpuready.check(PROGRAMS / "mobilenet.py", quick=True, legacy_keras=legacy)
    assert (report.verdict, report.steps[0].estimated) == ("ready", True)
    assert [(each.code, each.severity) for each in report.findings] == [("full-precision", "note")]


@pytest.mark.parametrize(
    ("name", "legacy", "verdict"), [("blocked.py", True, "blocked"), ("silent.py", False, "suspect")]
)
def test_each_fault_is_found_at_its_line_and_nothing_else_is(name, legacy, verdict):
    cells = cells_of(name)
    report = check_cells(cells, legacy_keras=legacy)
    assert (report.verdict, found(report), stops(report)) == (verdict, expected(cells), [])


def test_the_demo_shows_the_compilers_refusal_and_the_shapes_on_the_way():
    report = tpuready.check(EXAMPLE, shapes=True)
    (finding,) = report.findings
    assert finding.code == "dynamic-shape"
    assert "decode_jpeg" in EXAMPLE.read_text().splitlines()[finding.location.line - 1]
    assert '"ResizeBilinear" is not supported to have a dynamic dimension' in finding.related[-1].message
    shapes = {stage.name: stage.tensors[0].shape for stage in report.stages}
    assert (shapes["global batch"], shapes["per-core batch"]) == ((32, None, None, 3), (4, None, None, 3))
    assert shapes["conv2d (Conv2D)"] == (4, None, None, 8)


def test_a_pod_compiles_and_a_second_check_lowers_the_same_bytes(folder):
    Path("train.py").write_text(
        cells_of("legal.py")[0].replace("batch(16", "repeat(8).batch(256")
        + "fitted(lambda: [layers.Dense(1)], rows, answers)"
    )
    reports = [tpuready.check("train.py", "v5e-256") for _ in range(2)]
    assert reports[0] == reports[1]
    assert (reports[0].verdict, reports[0].steps[0].inputs[0].shape) == ("ready", (1, 4))
    assert len(list((folder.parent / "cache" / "compiler").iterdir())) == 1


def test_nan_and_too_little_memory_come_with_their_cause_and_a_way_out():
    cells = cells_of("values.py")
    report = check_cells(cells, tpu="v2-8")
    assert (found(report), stops(report)) == (expected(cells), [])
    by_code = {finding.code: finding for finding in report.findings}
    assert "global batch of" in by_code["out-of-memory"].help and "v4-16" in by_code["out-of-memory"].help
    assert "5 of 8 cores get no rows" in by_code["empty-replica-batch"].message
    assert "the data holds NaN" in by_code["non-finite"].message


def test_outside_data_is_made_up_or_gets_the_map_to_pass(folder):
    (folder / "labels.txt").write_text("real")
    report = check_cells(cells_of("outside_data.py"), maps={"gs://sample": folder})
    assert (report.verdict, found(report), report.steps[0].compiled) == ("inconclusive", set(), True)
    assert [item.message for item in report.unchecked if item.fatal] == [report.reason]
    assert "train.wav" in report.reason and "--map /kaggle/input=DIR" in report.reason
    listed = " ".join(item.message for item in report.unchecked)
    assert all(name in listed for name in ("google.colab", "gs://audio", "gs://digits", "Fashion-MNIST", "cifar10"))


def test_seeded_noise_and_resizing_take_the_memory_that_they_do_on_a_tpu():
    """The figures are libtpu's, for tensorflow-tpu 2.20's own lowering. The CPU's kernels need many times as much."""
    cell = """
import tensorflow as tf
tpu = tf.distribute.TPUStrategy(tf.distribute.cluster_resolver.TPUClusterResolver("local"))
def noise(x): return x * tf.random.stateless_uniform(x.shape, tf.cast(x[0, :2], tf.int32))
def resize(x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        loss = tf.reduce_sum(tf.square(tf.image.resize(x, (256, 256))))
    return tape.gradient(loss, x)
tf.function(lambda x: tpu.run(noise, args=(x,)))(tf.zeros((1024, 4096)))
tf.function(lambda x: tpu.run(resize, args=(x,)))(tf.zeros((16, 128, 128, 32)))
"""
    memory = [step.memory_bytes for step in check_cells([cell], tpu="v5e-1").steps]
    assert memory == pytest.approx([33_844_224, 739_602_432], rel=0.05)
