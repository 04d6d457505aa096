"""Each program here first changes its framework as an upgrade might. The verdict stays, or becomes `inconclusive`."""

import os
from pathlib import Path

import pytest
from check.marked import check_cells, found, with_compiler

pytestmark = with_compiler

ON_ONE_CORE = """
import jax, numpy as np
step = jax.jit(lambda w, x: w - jax.grad(lambda w: (x @ w).sum())(w))
step(np.ones((4, 4), np.float32), np.ones((8, 4), np.float32))
"""
FACTORIES_KEYED_OTHERWISE = """
from tpuready.importhooks import after_import
def change(bridge):
    bridge._backend_factories["tpu_driver"] = bridge._backend_factories.pop("tpu")
    bridge._nonexperimental_plugins.add("tpu")
after_import("jax._src.xla_bridge", change)
"""
GRADIENTS_MARKED_OTHERWISE = """
from jax._src.source_info_util import NameStack
transform = NameStack.transform
NameStack.transform = lambda stack, name: transform(stack, name.replace("transpose", "backward"))
"""
STEPS_NAMED_OTHERWISE = """
import os
os.environ["KERAS_BACKEND"] = "jax"
import keras
keras.Model.train_step.__name__ = "training_step"
keras.layers.ReLU()(keras.Input((1,)))
"""
UNUSUAL_SETTINGS = """
import warnings
jax.__version__ = "99.0.0"
jax.set_mesh(jax.make_mesh((8,), ("cores",)))
for option, value in dict(
    enable_x64=True, disable_jit=True, no_tracing=True, debug_nans=True, check_tracer_leaks=True,
    transfer_guard="disallow", numpy_rank_promotion="raise", numpy_dtype_promotion="strict", default_prng_impl="rbg",
).items():
    jax.config.update(f"jax_{option}", value)
warnings.simplefilter("error")
"""


def passes():
    return list(Path(os.environ["TPUREADY_CACHE"]).glob("self-tests/*"))


def test_a_renamed_class_and_the_programs_own_settings_change_no_verdict():
    renaming = "from jax._src.source_info_util import Transform\nTransform.__name__ = 'Step'"
    report = check_cells([renaming, ON_ONE_CORE, UNUSUAL_SETTINGS], cache=False)
    assert (report.verdict, [code for *_, code in found(report)]) == ("suspect", ["tpu-not-used"]), report.reason
    [newer] = [item for item in report.unchecked if item.code == "newer-version"]
    assert "jax 99.0.0 is newer than" in newer.message
    assert not newer.fatal
    assert passes() == []


@pytest.mark.parametrize(
    ("upgrade", "reason"),
    [
        (GRADIENTS_MARKED_OTHERWISE, "missed a gradient"),
        ("from jax._src.nn import functions\nfunctions._one_hot = functions._one_hot.__wrapped__", "missed labels"),
        (FACTORIES_KEYED_OTHERWISE, "KeyError"),
        (STEPS_NAMED_OTHERWISE, "missed a training step"),
    ],
    ids=["gradient", "one_hot", "factories", "keras"],
)
def test_a_change_that_would_go_unseen_is_inconclusive_whatever_was_found(upgrade, reason):
    report = check_cells([upgrade, ON_ONE_CORE])
    assert (report.verdict, report.findings) == ("inconclusive", ())
    assert reason in report.reason
    assert "install a version that works: " in report.reason


def test_a_pass_is_remembered_for_the_installed_version():
    check_cells(["import jax\njax.devices()"])
    assert len(passes()) == 1
    assert "self-test" not in check_cells([GRADIENTS_MARKED_OTHERWISE, "import jax\njax.devices()"]).reason
    upgraded = check_cells([GRADIENTS_MARKED_OTHERWISE, "import jax\njax.devices()\njax.__version__ += '.post1'"])
    assert "self-test" in upgraded.reason


def test_tensorflow_passes_under_the_programs_own_settings_and_keras_2_fails_with_a_renamed_builder():
    program = """
import tensorflow as tf, keras, tf_keras
tf.config.run_functions_eagerly(True)
tf.config.experimental.enable_op_determinism()
tf.experimental.numpy.experimental_enable_numpy_behavior()
resolver = tf.distribute.cluster_resolver.TPUClusterResolver("local")
tf.distribute.experimental_set_strategy(tf.distribute.TPUStrategy(resolver))
for version in (keras, tf_keras):
    version.mixed_precision.set_global_policy("mixed_bfloat16")
    version.layers.ReLU()(tf.ones(1))
builder = tf_keras.layers.Layer._functional_construction_call
builder.__code__ = builder.__code__.replace(co_name="_symbolic")
"""
    report = check_cells([program])
    assert "tf_keras" in report.reason
    assert "missed a failure in the making of a model" in report.reason
    assert len(passes()) == 2
