import pytest

from tpuready.catalogue import packages


@pytest.mark.parametrize(
    ("module", "package"),
    [
        ("skimage", "scikit-image"),
        ("tensorflow_probability", "tensorflow-probability"),
        ("optax", "optax"),
        ("google.cloud.storage.blob", "google-cloud-storage"),
    ],
)
def test_a_known_module_gets_its_package(module, package):
    assert f"`pip install {package}`" in packages.advice(module)


@pytest.mark.parametrize(
    ("module", "says"),
    [
        ("my_team_tools", "put it beside the program"),
        ("data_utils", "put it beside the program"),
        ("google.cloud.my_tools", "its own documentation"),
        ("object_detection", "its own documentation"),
        ("tensorflow_addons", "keras.optimizers.AdamW"),
        ("cloud_tpu_client", "delete those lines"),
        ("tkinter", "a part of Python"),
        ("tf_keras", "tpuready doctor"),
    ],
)
def test_no_other_module_gets_a_package_of_its_own_name(module, says):
    advice = packages.advice(module)
    assert says in advice
    assert "pip install" not in advice
