"""The process that holds libtpu: `python -m tpuready.compiler.libtpu.worker LIBRARY`."""

import functools
import os
import sys

from tpuready.compiler.libtpu import messages, pjrt
from tpuready.compiler.libtpu.options import compile_options
from tpuready.compiler.serving import Judge, Unavailable, serve
from tpuready.offline import NO_METADATA
from tpuready.records.compiling import Answer, Request


def _topology_options(topology: str) -> dict[str, str | tuple[int, ...]]:
    if topology.endswith((":1x1", ":1x1x1")):
        return {"chips_per_host_bounds": (1, 1, 1)}
    return {"chip_config_name": "megacore"} if topology.startswith("v4:") else {}


def answer(plugin: pjrt.Plugin, request: Request) -> Answer:
    """Compile one module."""
    try:
        topology = plugin.topology(request.topology, _topology_options(request.topology))
    except pjrt.Refusal as refusal:
        return Answer("unavailable", message=f"this libtpu does not know the TPU {request.topology}: {refusal}")
    module = request.module
    flags = {"xla_tpu_max_hbm_size_mib": request.limit_mib} if request.limit_mib else {}
    options = compile_options(module.replicas, module.partitions, module.shardy, flags)
    try:
        used = plugin.compile(topology, module.code, module.format, options)
    except pjrt.Refusal as refusal:
        return messages.understood(str(refusal))
    total = used["arguments"] + used["outputs"] - used["aliased"] + used["temporaries"] + used["code"]
    return Answer("compiled", total, temporary_bytes=used["temporaries"])


def _load() -> Judge:
    os.environ.update(NO_METADATA)  # also when it is started by hand
    try:
        return functools.partial(answer, pjrt.Plugin(sys.argv[1]))
    except (OSError, AttributeError, pjrt.Refusal) as error:
        raise Unavailable(f"libtpu could not be loaded: {error}") from error


if __name__ == "__main__":
    serve(_load)
