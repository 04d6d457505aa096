"""Stock Keras takes the drop-in on both backends, and tf.data gets static shapes."""

import json
import sys

import pytest
from images.pictures import run_script

from tpuready import ImageFolder
from tpuready.records.errors import UsageError


def run(backend, folder):
    seen = json.loads(run_script("with_keras.py", backend, folder, KERAS_BACKEND=backend).splitlines()[-1])
    assert seen["backend"] == backend
    for name, result in seen["runs"].items():
        assert result["steps"] == 9, name
        assert result["losses"][-1] < result["losses"][0], name
        assert result["error"] < 1e-5, name
    return seen


@pytest.mark.slow
def test_jax_without_tensorflow(numbered):
    assert list(run("jax", numbered)["runs"]) == ["keras"]


@pytest.mark.slow
def test_tensorflow_with_both_kerases_and_tf_data(numbered):
    seen = run("tensorflow", numbered)
    assert list(seen["runs"]) == ["keras", "tf_keras", "dataset"]
    assert (seen["length"], seen["passes"], seen["no_labels"]) == (3, [True, True], True)
    assert seen["specs"] == [
        [["float32", 8, 4, 4, 3], ["int32", 8], ["bool", 8]],
        [["uint8", 4, 2, 6, 3], None, ["bool", 4]],
    ]


def test_a_dataset_without_tensorflow_says_what_to_install(numbered, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    with pytest.raises(UsageError, match=r"tpuready\[tensorflow\]"):
        ImageFolder(numbered).to_tf_dataset()
