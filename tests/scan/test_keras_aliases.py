import pytest

from tpuready.scan.keras_aliases import as_keras


@pytest.mark.parametrize(
    ("name", "plain"),
    [
        ("tensorflow.keras", "keras"),
        ("tf_keras.layers.Dense", "keras.layers.Dense"),
        ("tensorflow.compat.v1.keras.Model().fit", "keras.Model().fit"),
        ("tensorflow.compat.v2.keras.Input", "keras.Input"),
        ("tensorflow.losses.Huber", "keras.losses.Huber"),
    ],
)
def test_each_way_to_keras_is_spelled_keras(name, plain):
    assert as_keras(name) == plain


@pytest.mark.parametrize("name", ["keras.Model", "tf_keras_vis.utils", "tensorflow.data", "mine.tensorflow.keras", ""])
def test_other_names_are_left_alone(name):
    assert as_keras(name) == name
