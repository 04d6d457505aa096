"""What this machine has, read from its files, and the settings that keep a machine with no TPU off the network."""

import os
import sys
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path

from tpuready.offline import NO_METADATA

_GOOGLE = "0x1ae0"
# Google's network and disk controllers have the same vendor, so the vendor alone says only "a cloud machine".
_TPU_DEVICES = {"0x0027", "0x0056", "0x005e", "0x0062", "0x0063", "0x006f", "0x0076", "0x007c", "0x0083"}


def has_tpu_chips(root: Path = Path("/")) -> bool:
    """Say whether TPU chips are attached, without loading a driver."""
    if any((root / "dev").glob("accel[0-9]*")):
        return True
    return any(
        _read(device / "vendor") == _GOOGLE and _read(device / "device") in _TPU_DEVICES
        for device in (root / "sys/bus/pci/devices").glob("*")
    )


def tpu_expected() -> bool:
    """Say whether this machine has TPU chips, or the user has told JAX that it has."""
    return has_tpu_chips() or "tpu" in os.environ.get("JAX_PLATFORMS", "").split(",")


def tpu_hosts() -> int:
    """Return the number of hosts in this machine's TPU slice, as far as its environment names them."""
    return max(1, len([name for name in os.environ.get("TPU_WORKER_HOSTNAMES", "").split(",") if name.strip()]))


def is_pod_client() -> bool:
    """Say whether the user has set TensorFlow up to drive a pod, whose own workers hold the chips."""
    return os.environ.get("TPU_LOAD_LIBRARY") == "0" and os.environ.get("TPU_NAME", "") not in ("", "local")


def stop_looking_for_tpus() -> None:
    """Switch off metadata look-ups and, where that hides no GPU, libtpu; the user's own settings stay."""
    settings = dict(NO_METADATA)
    jax = sys.modules.get("jax")
    if _jax_has_plugins() or (jax is not None and jax.config.jax_platforms):
        del settings["JAX_PLATFORMS"]
    elif jax is not None and "JAX_PLATFORMS" not in os.environ:
        # JAX read the variable when it was imported.
        jax.config.update("jax_platforms", settings["JAX_PLATFORMS"])
    for name, value in settings.items():
        os.environ.setdefault(name, value)


def _jax_has_plugins() -> bool:
    """Say whether JAX could drive a GPU; every GPU backend is a plugin."""
    return bool(
        entry_points(group="jax_plugins") or find_spec("jax_plugins") or "PJRT_NAMES_AND_LIBRARY_PATHS" in os.environ
    )


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
