import itertools

import pytest
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from tpuready.doctor.abilities import abilities
from tpuready.scan.conflicts import conflicts
from tpuready.scan.packages import Setup


def machine(packages, **settings):
    pins = (pin.split("=") for pin in packages.split())
    return Setup({name: Version(version) for name, version in pins}, **settings)


@pytest.mark.parametrize(
    "setup",
    [
        machine(""),
        machine("jax=0.7.2 jaxlib=0.7.2 keras=3.13.0 libtpu=0.0.21.1", has_tpu=True, keras_backend="jax"),
        machine("jax=0.10.2 jaxlib=0.10.1 libtpu=0.0.42.1 tensorflow=2.22.0 tf-keras=2.22.1 keras=3.16.0"),
        machine("jax=0.11.2 jaxlib=0.11.2 keras=3.13.2 libtpu=0.0.50", has_tpu=True, keras_backend="jax"),
        machine("tensorflow-tpu=2.20.0 libtpu=0.0.14 tf-keras=2.20.1", has_tpu=True),
        machine("tensorflow=2.15.1 keras=2.15.0"),
        machine("jax=9.0.0 jaxlib=9.0.0 libtpu=1.0"),
    ],
)
def test_a_working_set_has_no_conflict(setup):
    assert conflicts(setup) == []


TPU_BUILD = "tensorflow-tpu=2.20.0 tf-keras=2.20.0"
JAX = "jax=0.10.2 jaxlib=0.10.2"


@pytest.mark.parametrize(
    ("setup", "severity", "command"),
    [
        (machine(f"{TPU_BUILD} libtpu=0.0.55"), "error", "pip install libtpu==0.0.14"),
        (machine(f"{TPU_BUILD} libtpu=0.0.15"), "warning", "pip install libtpu==0.0.14"),
        (machine(TPU_BUILD), "error", "libtpu==0.0.14"),
        (machine(f"{TPU_BUILD} libtpu=0.0.14 tensorflow=2.22.0"), "warning", "uninstall -y tensorflow-tpu tensorflow"),
        (machine(f"{TPU_BUILD} libtpu=0.0.14 tensorflow=2.20.0"), "note", "--no-deps tensorflow-tpu==2.20.0"),
        (machine(f"{TPU_BUILD} libtpu=0.0.14 {JAX}"), "note", "jax-env/bin/pip"),
        (machine(f"{TPU_BUILD} libtpu=0.0.14 {JAX}", windows=True), "note", r"jax-env\Scripts\pip"),
        (machine(f"{JAX} keras=3.16.0", keras_backend="tensorflow", windows=True), "warning", "set KERAS_BACKEND=jax"),
        (machine("tensorflow=2.22.0", windows=True), "note", "&& set TF_USE_LEGACY_KERAS=1"),
        (machine("tensorflow-cpu=2.20.0 tf-keras=2.20.0", has_tpu=True), "warning", "install tensorflow-tpu==2.20.0"),
        (machine(f"{JAX} libtpu=0.0.17"), "warning", 'pip install "jax[tpu]==0.10.2"'),
        (machine(JAX, has_tpu=True), "error", 'pip install "jax[tpu]==0.10.2"'),
        (machine("jax=0.10.2 jaxlib=0.7.2"), "error", "pip install jax==0.10.2"),
        (machine(f"{JAX} libtpu=0.0.42 libtpu-nightly=0.1.dev1"), "warning", "uninstall -y libtpu libtpu-nightly"),
        (machine("tensorflow=2.22.0 tf-keras=2.20.0"), "error", 'pip install "tf_keras==2.22.*"'),
        (machine("tensorflow-cpu=2.20.0", legacy_keras=True), "error", '--no-deps "tf_keras==2.20.*"'),
        (machine("tensorflow=2.22.0 keras=3.16.0"), "note", "TF_USE_LEGACY_KERAS=1"),
        (machine("tensorflow=2.15.0 keras=3.16.0"), "error", 'pip install "keras==2.15.*"'),
        (machine("tensorflow=2.22.0 tf-keras=2.22.0 keras=2.15.0"), "error", 'pip install "keras>=3"'),
        (machine(f"{JAX} keras=3.16.0", keras_backend="tensorflow"), "warning", "KERAS_BACKEND=jax"),
        (
            machine("jax=9.0.0 jaxlib=9.0.0 libtpu=1.0", asks={("jax", "libtpu"): SpecifierSet("==2.*")}),
            "warning",
            "jax[tpu]==9.0.0",
        ),
    ],
)
def test_a_conflict_comes_with_its_command(setup, severity, command):
    (conflict,) = conflicts(setup)
    assert conflict.severity == severity
    assert command in conflict.command


@pytest.mark.parametrize(
    ("packages", "working"),
    [
        (JAX, ["JAX programs"]),
        ("tensorflow=2.22.0 tf-keras=2.20.0", ["TensorFlow programs"]),
        (f"{TPU_BUILD} libtpu=0.0.55 jax=0.10.2", []),
    ],
)
def test_a_missing_or_broken_framework_cannot_be_checked(packages, working):
    setup = machine(packages)
    assert [
        part.name for part in abilities(setup, conflicts(setup)) if part.works and "programs" in part.name
    ] == working


@pytest.mark.parametrize("jax", ["0.7.2", "0.9.1", "0.12.2"])
def test_kaggles_image_gets_only_a_note_that_says_what_its_command_costs(jax):
    packages = f"tensorflow-cpu=2.20.0 tf-keras=2.20.0 jax={jax} jaxlib={jax} libtpu=0.0.17"
    (conflict,) = conflicts(machine(packages, has_tpu=True))
    assert conflict.severity == "note"
    assert "takes the TPU away from JAX" in conflict.message


def test_no_two_errors_or_warnings_ask_for_different_libtpus():
    choices = (
        ("", "tensorflow-tpu=2.20.0", "tensorflow-cpu=2.20.0", "tensorflow=2.22.0 tensorflow-tpu=2.20.0"),
        ("", JAX, "jax=0.10.2", "jax=0.9.1 jaxlib=0.7.2"),
        ("", "libtpu=0.0.14", "libtpu=0.0.17", "libtpu=0.0.55"),
        ("", "libtpu-nightly=0.1.dev1"),
    )
    for packages in map(" ".join, itertools.product(*choices)):
        found = conflicts(machine(packages, has_tpu=True))
        commands = " ".join(conflict.command for conflict in found if conflict.severity != "note")
        assert not ("libtpu==0.0.14" in commands and "jax[tpu]" in commands), packages


@pytest.mark.parametrize(
    ("packages", "command"),
    [
        ("tensorflow-tpu=2.20.0 libtpu=0.0.14", 'pip install --no-deps "tf_keras==2.20.*"'),
        ("tensorflow=2.21.0", 'pip install "tf_keras==2.21.*"'),
        ("", 'pip install "tpuready[tensorflow]"'),
    ],
)
def test_the_advice_for_keras_2_leaves_an_installed_tensorflow_in_place(packages, command):
    details = {part.name: part.detail for part in abilities(machine(packages), [])}
    assert command in details["Keras 2 programs"]
