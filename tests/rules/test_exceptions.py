from dataclasses import replace

import pytest
from rules.records import CUT, FEED, FIT, LAYER, MADE_UP, STEP, at, outcome, raised, report_on

from tpuready.records.observations import Leaf, UnscopedVariable
from tpuready.records.tensors import TensorInfo
from tpuready.rules.wording import gist


@pytest.mark.parametrize(
    ("failure", "code"),
    [
        (
            raised("NotImplementedError", "TPUStrategy.run(fn, ...) does not support pure eager execution."),
            "run-outside-function",
        ),
        (raised("ValueError", "Please use `Reduction.SUM` or `Reduction.NONE` for loss reduction"), "loss-reduction"),
        (
            raised("RuntimeError", "`apply_gradients()` cannot be called in cross-replica context"),
            "step-outside-strategy",
        ),
        (
            raised("AttributeError", "'PerReplica' object has no attribute 'numpy'", distributed=True),
            "per-replica-value",
        ),
        (raised("ValueError", "The filename must end in `.weights.h5`"), "removed-api"),
        (raised("ValueError", "Triggering __jax_array__() is no longer supported."), "removed-api"),
        (raised("AttributeError", "`np.Inf` was removed in the NumPy 2.0 release."), "removed-api"),
        (raised("OutOfRangeError", "End of sequence"), "data-exhausted"),
        (raised("AttributeError", "module 'numpy' has no attribute 'zeroes'", holder="module"), "program-error"),
        (raised("NameError", "name 'modle' is not defined", name="modle"), "program-error"),
    ],
)
def test_failures_that_no_cut_can_cause_are_errors(failure, code):
    assert outcome(CUT, failure) == ("blocked", ("error", code, FIT.line))


def test_the_global_batch_is_named_in_a_mismatch():
    failure = raised("ValueError", "Dimensions must be equal, but are 4 and 32 with input shapes: [4,16], [32,16].")
    (finding,) = report_on(MADE_UP, replace(failure, step=STEP)).findings
    assert finding.code == "shape-mismatch"
    assert "(4, 16) and (32, 16)" in finding.message and "32 is the global batch" in finding.message


def test_a_mismatch_in_a_new_trace_for_fewer_rows_is_a_partial_batch():
    short = replace(STEP, inputs=(TensorInfo((3, 16), "float32"),))
    failure = raised("ValueError", "Dimensions must be equal, but are 3 and 4", step=short)
    assert outcome(CUT, failure) == ("blocked", ("error", "partial-batch", FIT.line))


@pytest.mark.parametrize(
    ("leaf", "message", "code"),
    [
        (Leaf(TensorInfo(None, "uint8")), "input tensor to TPUStrategy.run() has unknown rank", "unknown-shape"),
        (
            Leaf(TensorInfo((32, None), "int32"), "ragged"),
            "does not support distributed datasets with device prefetch",
            "ragged-input",
        ),
    ],
)
def test_an_input_that_is_refused_is_reported_at_its_origin(leaf, message, code):
    feed = replace(FEED, leaves=(*FEED.leaves, replace(leaf, origin=at(4))))
    assert outcome(raised("ValueError", message, feed=feed)) == ("blocked", ("error", code, 4))


def test_a_scope_error_points_at_the_variable_that_it_is_about():
    unscoped_variables = (
        UnscopedVariable("iteration", "optimizer", (at(7),)),
        UnscopedVariable("kernel", "model", (LAYER,)),
    )
    failure = raised(
        "RuntimeError", "Mixing different tf.distribute.Strategy objects", unscoped_variables=unscoped_variables
    )
    assert outcome(failure) == ("blocked", ("error", "variable-outside-scope", 7))


def test_a_frameworks_message_loses_what_means_nothing_to_the_user():
    message = (
        "Variable (<tf.Variable 'w:0' shape=(2,), numpy=array([1., 2.])>) is in <tensorflow.python.a.B object at 0x7f>"
    )
    assert gist(message) == "Variable (<tf.Variable 'w:0' shape=(2,)>) is in <B>"
    assert len(gist("word " * 500)) <= 400


def test_the_words_that_keras_and_autograph_put_around_a_message_go():
    message = (
        "Exception encountered when calling layer 'fold' (type Fold).\n\nin user code:\n\n"
        '    File "train.py", line 4, in call  *\n        return tf.reshape(x, (32, 6))\n\n'
        "    ValueError: Cannot reshape a tensor with 24 elements to shape [32,6] (192 elements) for 'Reshape' "
        "with input shapes: [4,6], [2]\n\n\nCall arguments received by layer 'fold' (type Fold):\n  x=tf.Tensor"
    )
    assert gist(message).startswith("Cannot reshape") and gist(message).endswith("[4,6], [2]")
    (finding,) = report_on(raised("ValueError", message, step=STEP)).findings
    assert finding.message.startswith("shapes (4, 6) and (32, 6) do not match: 32 is the global batch")
