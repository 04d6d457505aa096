"""What `connect()` decides. Nothing here starts a framework: the guards are judged by the settings they leave."""

import os
import sys

import pytest

from tpuready.offline import NO_METADATA
from tpuready.records.errors import UsageError
from tpuready.train.training import hardware, machine
from tpuready.train.training.hardware import Hardware, choose_devices, cluster_options


@pytest.fixture
def environment(monkeypatch):
    """An empty environment, on a machine with no chips and no GPU plugin."""
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(machine, "has_tpu_chips", lambda: False)
    monkeypatch.setattr(machine, "_jax_has_plugins", lambda: False)
    monkeypatch.setattr(hardware, "_connected", None)
    for name in ("jax", "keras"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    return os.environ


def settings_when_the_framework_starts(monkeypatch, backend="jax"):
    seen = {}

    def start(*_):
        seen.update(os.environ)
        return Hardware("cpu", backend, 1)

    monkeypatch.setattr(hardware, f"_connect_{backend}", start)
    hardware.connect(backend=backend, quiet=True)
    assert seen.pop("KERAS_BACKEND") == backend
    seen.pop("PYTEST_CURRENT_TEST", None)
    return seen


@pytest.mark.parametrize("backend", ["jax", "tensorflow"])
def test_without_chips_look_ups_are_off_before_the_framework_starts(environment, monkeypatch, backend):
    assert settings_when_the_framework_starts(monkeypatch, backend) == NO_METADATA


def test_gpus_stay_visible(environment, monkeypatch):
    monkeypatch.setattr(machine, "_jax_has_plugins", lambda: True)
    assert set(NO_METADATA) - set(settings_when_the_framework_starts(monkeypatch)) == {"JAX_PLATFORMS"}


def test_the_users_settings_stay(environment, monkeypatch):
    environment["JAX_PLATFORMS"] = "cuda"
    assert settings_when_the_framework_starts(monkeypatch) == NO_METADATA | {"JAX_PLATFORMS": "cuda"}


def test_with_chips_nothing_is_switched_off_and_leaving_them_idle_is_a_warning(environment, monkeypatch):
    monkeypatch.setattr(machine, "has_tpu_chips", lambda: True)
    with pytest.warns(UserWarning, match="TPU chips that jax cannot use"):
        assert settings_when_the_framework_starts(monkeypatch) == {}


@pytest.mark.parametrize(
    ("vendor", "device", "found"),
    [
        ("0x1ae0", "0x0063", True),
        ("0x1ae0", "0x007c", True),
        ("0x1ae0", "0x0083", True),
        ("0x1ae0", "0x0042", False),
        ("0x8086", "0x0063", False),
    ],
)
def test_chips_are_told_from_other_devices(tmp_path, vendor, device, found):
    slot = tmp_path / "sys/bus/pci/devices/0000:00:04.0"
    slot.mkdir(parents=True)
    (slot / "vendor").write_text(f"{vendor}\n")
    (slot / "device").write_text(f"{device}\n")
    assert machine.has_tpu_chips(tmp_path) is found


@pytest.mark.parametrize(
    ("kind", "wanted", "tpus", "gpus", "chosen"),
    [
        (None, None, 8, 2, ("tpu", 8)),
        (None, None, 0, 2, ("gpu", 2)),
        (None, 1, 0, 2, ("gpu", 1)),
        (None, 8, 0, 2, ("cpu", 8)),
        (None, 8, 8, 0, ("tpu", 8)),
        ("cpu", 8, 8, 2, ("cpu", 8)),
    ],
)
def test_the_tpu_else_gpus_else_the_cpu(kind, wanted, tpus, gpus, chosen):
    assert choose_devices(kind, wanted, {"tpu": tpus, "gpu": gpus, "cpu": wanted or 1}) == chosen


@pytest.mark.parametrize(
    ("chips", "settings"),
    [(True, {"TPU_WORKER_HOSTNAMES": "a,b,c,d"}), (False, {"TPU_NAME": "my-pod", "TPU_LOAD_LIBRARY": "0"})],
)
def test_tensorflow_on_a_pod_is_refused_rather_than_left_to_one_host(environment, monkeypatch, chips, settings):
    monkeypatch.setattr(machine, "has_tpu_chips", lambda: chips)
    monkeypatch.setattr(hardware, "_connect_tensorflow", lambda *_: Hardware("tpu", "tensorflow", 8))
    environment.update(TPU_WORKER_HOSTNAMES="localhost", TPU_NAME="local")
    assert hardware.connect(backend="tensorflow", quiet=True).cores == 8
    environment.update(settings)
    with pytest.raises(UsageError, match=r"TPU pod.*JAX backend"):
        hardware.connect(backend="tensorflow")


def test_a_small_tpu_is_not_silently_replaced_by_the_cpu():
    with pytest.raises(UsageError, match="8 TPU devices were asked for, but this host has 1"):
        choose_devices(None, 8, {"tpu": 1, "gpu": 0, "cpu": 8})


def test_only_a_machine_with_chips_may_detect_its_cluster(environment, monkeypatch):
    assert cluster_options(None, None, None) is None
    assert cluster_options("auto", None, None) is None
    environment.update(TPUREADY_COORDINATOR="10.0.0.2:8476", TPUREADY_HOSTS="4", TPUREADY_HOST="3")
    assert cluster_options(None, None, None) == {
        "coordinator_address": "10.0.0.2:8476",
        "num_processes": 4,
        "process_id": 3,
        "cluster_detection_method": "deactivate",
    }
    monkeypatch.setattr(machine, "has_tpu_chips", lambda: True)
    assert cluster_options("auto", None, None) == {}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "npu"}, "kind must be"),
        ({"devices": 0}, "devices must be"),
        ({"backend": "torch"}, "backend must be"),
        ({"hosts": 2, "host": 0}, "several hosts need coordinator"),
        ({"coordinator": "127.0.0.1:1", "hosts": 2, "host": 2}, "several hosts need coordinator"),
        ({"coordinator": "127.0.0.1:1", "hosts": 2, "host": 1, "backend": "tensorflow"}, "need the JAX backend"),
    ],
)
def test_wrong_arguments_are_refused(environment, options, message):
    with pytest.raises(UsageError, match=message):
        hardware.connect(**options)
