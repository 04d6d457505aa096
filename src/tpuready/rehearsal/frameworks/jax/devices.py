"""CPU devices that the program takes for the target's cores, while JAX itself still knows them for what they are."""

import os
import re
import sys
from collections.abc import Callable
from typing import Any

import jax
from jax._src import distributed, xla_bridge
from jax._src.lib import xla_client

from tpuready.records.observations import KeptOnCpu, Stack
from tpuready.rehearsal import channel, frames
from tpuready.rehearsal.cost import MOST_EXECUTED_CORES
from tpuready.rehearsal.failures import Unavailable
from tpuready.rehearsal.frameworks.jax import settings
from tpuready.rehearsal.patching import around, replace

_PLATFORM_OPTIONS = ("jax_platforms", "jax_platform_name")
# The parts of JAX that write TPU kernels, and the meshes from which they learn the generation. Then the parts that lay
# a mesh along the links between the chips, which refuse some shapes.
_WANTS_THE_TPU = re.compile(
    r"pallas|mosaic|tpu_custom_call|tpu_info|_src\.mesh$|debugging$|mesh_utils$|sharding_impls$"
)

_asked: dict[str, tuple[str, Stack]] = {}
"""The value that the program gave each platform option, and where."""
_all_devices = xla_client.Client.devices
_cores = 0
"""How many of the CPU's devices pass for cores; 0 before JAX starts, and in a program that asks for the CPU."""
_joined = False


def is_core(device: Any) -> bool:
    """Say whether a device is one of the stand-in TPU's."""
    return device.id < _cores


def default() -> Any:
    """Return the device that computes on arrays which were never placed."""
    chosen = jax.config.jax_default_device
    return jax.devices(chosen)[0] if chosen is None or isinstance(chosen, str) else chosen


def install() -> None:
    """Make the CPU the only backend that JAX can start, and disguise it when it does."""
    for option in _PLATFORM_OPTIONS:
        if option.upper() in settings.written:
            _asked[option] = os.environ.get(option.upper(), ""), settings.written[option.upper()]
    replace(xla_bridge._backend_factories["tpu"], "factory", _no_library)
    replace(xla_bridge, "make_pjrt_tpu_topology", _no_library)
    xla_bridge._topology_factories["tpu"] = _no_library

    @around(jax.config, "update")
    def _(update: Any, name: str, value: Any) -> None:
        update(name, value)
        if name in _PLATFORM_OPTIONS:
            _asked[name] = value or "", frames.stack()

    @around(xla_bridge, "backends")
    def _(backends: Any) -> Any:
        if not xla_bridge.backends_are_initialized():
            _start(backends)
        return backends()

    for name in ("devices", "local_devices", "device_count", "local_device_count"):
        _split_off_the_host(name)
    replace(jax, "default_backend", lambda: "tpu" if xla_bridge.backends() and _cores else "cpu")
    _join_no_cluster()


def _no_library(*args: Any, **kwargs: Any) -> None:
    raise Unavailable("it loads libtpu itself, as for a topology; build the mesh from jax.devices() to check it")


def _start(backends: Callable[[], Any]) -> None:
    global _cores
    for option, (value, stack) in _asked.items():
        if value.partition(",")[0] == "cpu":
            channel.emit_once(KeptOnCpu(stack, option))
            type(jax.config).update(jax.config, "jax_platforms", "cpu")
            backends()
            return
    cores = channel.job.tpu.cores
    flag = re.findall(r"xla_force_host_platform_device_count=(\d+)", os.environ.get("XLA_FLAGS", ""))
    hosts = jax.config.jax_num_cpu_devices if jax.config.jax_num_cpu_devices > 0 else int(flag[-1]) if flag else 1
    type(jax.config).update(jax.config, "jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", cores + hosts)
    started = backends()
    started["tpu"], _cores = started["cpu"], cores
    _disguise()
    if cores > MOST_EXECUTED_CORES:
        channel.gap("hosts", f"the program saw all {cores} cores on one host, where a slice of that size has several")


def _split_off_the_host(name: str) -> None:
    """Let `jax.devices("cpu")` and its kin mean the devices that do not pass for cores."""

    @around(jax, name)
    def _(original: Any, *args: Any, **kwargs: Any) -> Any:
        found = original(*args, **kwargs)
        if not _cores or "cpu" not in (*args, *kwargs.values()):
            return found
        hosts = _all_devices(xla_bridge.get_backend())[_cores:]
        return len(hosts) if name.endswith("count") else hosts


def _seen_as(owner: type, name: str, on_tpu: str) -> None:
    plain = getattr(owner, name).__get__

    def read(thing: Any) -> str:
        asker = sys._getframe(1).f_globals.get("__name__", "")
        by_jax = asker.partition(".")[0] in ("jax", "jaxlib") and not _WANTS_THE_TPU.search(asker)
        return plain(thing) if by_jax or getattr(thing, "id", 0) >= _cores else on_tpu

    setattr(owner, name, property(read))


def _disguise() -> None:
    device, client, tpu = xla_client.Device, xla_client.Client, channel.job.tpu
    client.devices = client.local_devices = lambda backend: _all_devices(backend)[:_cores]
    client.device_count = client.local_device_count = lambda backend: _cores
    _seen_as(client, "platform", "tpu")
    _seen_as(device, "platform", "tpu")
    _seen_as(device, "device_kind", tpu.kind)

    def coords(core: Any) -> list[int]:
        return list(tpu.coordinates(core.id)[:3])

    def place(core: Any) -> str:
        return ",".join(map(str, coords(core)))

    device.coords = property(coords)
    device.core_on_chip = property(lambda core: core.id % tpu.cores_per_chip)
    device.num_cores = 2 if tpu.topology.startswith(("v4:", "v5p:")) else 1
    device.slice_index = 0

    def for_cores(name: str, on_tpu: Callable[[Any], Any]) -> None:
        around(device, name)(lambda plain, core: on_tpu(core) if is_core(core) else plain(core))

    for_cores("memory_stats", lambda core: _memory_stats(tpu.capacity_bytes))
    for_cores("__str__", lambda core: f"TPU_{core.id}(process=0,({place(core)},{core.core_on_chip}))")
    for_cores(
        "__repr__",
        lambda core: (
            f"TpuDevice(id={core.id}, process_index=0, coords=({place(core)}), core_on_chip={core.core_on_chip})"
        ),
    )


def _memory_stats(capacity: int) -> dict[str, int]:
    """Return every figure that a TPU reports, as for a core whose memory is empty."""
    return {
        "num_allocs": 0,
        "bytes_in_use": 0,
        "peak_bytes_in_use": 0,
        "largest_alloc_size": 0,
        "bytes_limit": capacity,
        "bytes_reserved": 0,
        "peak_bytes_reserved": 0,
        "bytes_reservable_limit": capacity,
        "largest_free_block_bytes": capacity,
    }


def _join_no_cluster() -> None:
    """Keep `jax.distributed.initialize` and its own checks, but leave out the search for other hosts."""

    def join(state: Any, *args: Any, **kwargs: Any) -> None:
        global _joined
        _joined = True

    replace(distributed.State, "initialize", join)
    replace(jax.distributed, "is_initialized", lambda: _joined)
