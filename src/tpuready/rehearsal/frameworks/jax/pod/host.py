"""Which devices and shards are this host's, and who is told so."""

import sys
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any

import jax
import numpy as np

from tpuready.rehearsal import frames
from tpuready.rehearsal.failures import refuse
from tpuready.rehearsal.frameworks.jax import internals
from tpuready.rehearsal.session import Part, Session

# Orbax would wait for files from the other hosts, so it saves whole checkpoints as the only host.
_SEE_ONE_HOST = ("jax.", "jaxlib.", "orbax.", "tpuready.rehearsal.", "tpuready.patching")
_SEE_THE_POD = {name for _, name in internals.SEE_THE_POD} | {
    f"ArrayImpl.__{each}__" for each in ("repr", "str", "format")
}
_NOT_CONTIGUOUS = (
    "When passing host local inputs to pjit, devices connected to a single host must form a contiguous subcube of "
    "the global device mesh"
)


class Host(Part):
    """The host that the program takes itself for."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        tpu = session.job.tpu
        self.index, self.count, self.cores = session.job.host, tpu.hosts, tpu.cores_per_host
        self.has_started = False

    def of(self, device: Any) -> int:
        """Return a device's host. The CPU's own devices, which follow the cores, are this host's."""
        host = device.id // self.cores
        return host if host < self.count else self.index

    def owns(self, device: Any) -> bool:
        return self.of(device) == self.index

    def local_devices(self, index: int | None = None) -> list[Any]:
        first = (self.index if index is None else index) * self.cores
        # The back end may be starting inside `jax.devices()`, whose cache cannot be entered twice.
        return internals.backends()["cpu"].devices()[first : first + self.cores]

    def reaches_others(self, value: Any) -> bool:
        """Say whether an array or a sharding has devices of other hosts."""
        if isinstance(value, jax.core.Tracer) or not internals.is_committed(value, otherwise=True):
            return False
        sharding = value.sharding if isinstance(value, jax.Array) else value
        if not isinstance(sharding, jax.sharding.Sharding):
            return False
        return len(sharding.device_set) > self.cores or not all(map(self.owns, sharding.device_set))

    def is_seen_from(self, frame: FrameType) -> bool:
        """Say whether the code in a frame sees a pod, and not one process with every device."""
        if not self.has_started:
            return False
        if not frames.module_of(frame).startswith(_SEE_ONE_HOST):
            return True
        return frame.f_code.co_qualname.partition(".<locals>")[0] in _SEE_THE_POD

    def on_pod(self, name: str, *owners: Any) -> Callable[[Callable[..., Any]], None]:
        """Send the calls of a function to the decorated one, after the original, if the caller sees the pod."""

        def install(replacement: Callable[..., Any]) -> None:
            def choose(original: Any, *args: Any, **kwargs: Any) -> Any:
                if self.is_seen_from(frames.caller_of_patch()):
                    return replacement(original, *args, **kwargs)
                return original(*args, **kwargs)

            for owner in owners:
                self._session.patcher.around(owner, name)(choose)

        return install

    def install(self) -> None:
        """Patch the functions that a program may import by name before the back end starts."""
        for function in (*internals.SEE_THE_POD, internals.GATHER):
            self._session.patcher.expect(*function)

        def answer(name: str, on_pod: Callable[..., Any]) -> None:
            def choose(original: Any, *args: Any, **kwargs: Any) -> Any:
                internals.backends()
                is_seen = self.is_seen_from(frames.caller_of_patch())
                return on_pod(original, *args, **kwargs) if is_seen else original(*args, **kwargs)

            for owner in (jax, internals.BRIDGE):
                if hasattr(owner, name):  # the older names are on their way out
                    self._session.patcher.around(owner, name)(choose)

        for name in ("process_index", "host_id"):
            answer(name, lambda original, backend=None: self.index)
        for name in ("process_count", "host_count"):
            answer(name, lambda original, backend=None: self.count)
        for name in ("process_indices", "host_ids"):
            answer(name, lambda original, backend=None: list(range(self.count)))
        answer("local_device_count", lambda original, backend=None: original("cpu") if backend == "cpu" else self.cores)
        answer("local_devices", self._local_devices)

    def start(self) -> None:
        """Disguise the devices, shardings, meshes and arrays."""
        self.has_started = True
        jax.config.update("jax_default_device", self.local_devices()[0])
        seen_as, sharding, mesh = self._seen_as, jax.sharding.Sharding, jax.sharding.Mesh
        for name in ("process_index", "host_id"):
            seen_as(jax.Device, name, self.of)
        for kind in (jax.NamedSharding, jax.sharding.SingleDeviceSharding, internals.GSPMDSharding):
            seen_as(kind, "is_fully_addressable", lambda each: not self.reaches_others(each))
            seen_as(kind, "addressable_devices", lambda each: set(self._own(each.device_set)))
        seen_as(mesh, "local_devices", lambda each: self._own(each.devices.flat))
        seen_as(mesh, "is_multi_process", lambda each: not all(map(self.owns, each.devices.flat)))
        seen_as(mesh, "local_mesh", self.local_mesh)
        seen_as(
            internals.ArrayImpl, "is_fully_addressable", lambda each: not self.reaches_others(each), internals.GATHER[1]
        )
        seen_as(internals.ArrayImpl, "addressable_shards", self.shards)
        self.on_pod("addressable_data", internals.ArrayImpl)(
            lambda original, each, index: self.shards(each)[index].data
        )
        self.on_pod("addressable_devices_indices_map", sharding)(lambda original, *args: self.indices(*args))
        self.on_pod("process_index", internals.Client)(lambda original, client: self.index)

    def indices(self, sharding: Any, shape: tuple[int, ...]) -> dict[Any, Any]:
        """Return the part of an array that each of this host's devices holds."""
        return {device: part for device, part in sharding.devices_indices_map(shape).items() if self.owns(device)}

    def shards(self, value: Any) -> list[Any]:
        return [shard for shard in value.addressable_shards if self.owns(shard.device) or not value.committed]

    def local_mesh(self, mesh: Any) -> Any:
        """Return the block of a mesh that this host's devices fill."""
        is_own = np.vectorize(self.owns, otypes=[bool])(mesh.devices)
        block = tuple(slice(along.min(), along.max() + 1) for along in np.nonzero(is_own))
        if not is_own[block].all():
            refuse(ValueError(_NOT_CONTIGUOUS))
        return jax.sharding.Mesh(mesh.devices[block], mesh.axis_names)

    def _own(self, devices: Iterable[Any]) -> list[Any]:
        return [device for device in devices if self.owns(device)]

    def _local_devices(self, original: Any, process_index: int | None = None, backend: Any = None) -> list[Any]:
        if process_index is not None and not 0 <= process_index < self.count:
            refuse(ValueError(f"Unknown process_index {process_index}"))
        return original(backend=backend) if backend == "cpu" else self.local_devices(process_index)

    def _seen_as(self, owner: type, name: str, on_pod: Callable[[Any], Any], also_by: str = "") -> None:
        plain = getattr(owner, name).__get__

        def read(thing: Any) -> Any:
            asker = sys._getframe(1)
            return on_pod(thing) if self.is_seen_from(asker) or asker.f_code.co_name == also_by else plain(thing)

        self._session.patcher.replace(owner, name, property(read))
