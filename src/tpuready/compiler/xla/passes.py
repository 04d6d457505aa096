"""Running XLA's partitioner and padder through jaxlib's CPU client, and stopping before any code is generated.

This is the only file that touches jaxlib's private modules.
"""

import functools
import importlib
import importlib.util
import itertools
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from jaxlib import _jax, xla_client

# These are the passes of the CPU's pipeline that a TPU's has too. XLA ignores a misspelt name in silence.
PASSES = (
    "strip-memory-placement-annotations",
    "flatten-call-graph",
    "call-inliner",
    "zero_sized_hlo_elimination",
    "conditional-canonicalizer",
    "sharding-remover",
    "shardy-xla",
    "sharding-propagation",
    "spmd-partitioning",
    "spmd-cleanup",
    "batched_gather_scatter_normalizer",
    "dynamic-index-splitter",
    "map-inline",
    "topk-decomposer",
    "batchnorm_expander",
    "dynamic-dimension-simplifier",
    "dynamic_padder",
    "tuple-simplifier",
    "dce",
)
HOOK_PASS = "apply-xla-transforms"
_compiles = itertools.count(1)
_BEFORE_SCHEDULING = 0
# Older jaxlibs have no hook. They read this number just after the padder, and fail because it is not one.
_STOP_WITHOUT_HOOK = "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=stop"

XlaError: type[Exception] = getattr(_jax, "JaxRuntimeError", None) or _jax.XlaRuntimeError


def _optional(name: str) -> Any:
    return importlib.import_module(name) if importlib.util.find_spec(name) else None


_hlo = _optional("jaxlib._hlo") or _jax
_hooks = _optional("jaxlib._xla")
HAS_HOOK = hasattr(_hooks, "register_xla_transform")


def prepare() -> None:
    """Set what XLA reads once, at its first use."""
    if not HAS_HOOK:
        os.environ["XLA_FLAGS"] = _STOP_WITHOUT_HOOK


def text_of(proto: bytes) -> str:
    """Return serialized HLO as text, with all that is needed to read it back but the values of large constants."""
    return _hlo.HloModule.from_serialized_hlo_module_proto(proto).to_string()


def stablehlo_of(text: str) -> bytes:
    """Return HLO text as StableHLO, which is all that jaxlib's client takes."""
    return _jax.mlir.hlo_to_stablehlo(_hlo.hlo_module_from_text(text).as_serialized_hlo_module_proto())


def hlo_of(stablehlo: bytes) -> str:
    """Return StableHLO as the text of HLO, before any pass."""
    return _jax.mlir.mlir_module_to_xla_computation(stablehlo).get_hlo_module().to_string()


def one_core(stablehlo: bytes, replicas: int, partitions: int, shardy: bool) -> str:
    """Return the HLO that one core runs, with every dynamic axis padded to its bound. Raises XlaError."""
    options = xla_client.CompileOptions()
    options.num_replicas, options.num_partitions = replicas, partitions
    devices = np.arange(replicas * partitions).reshape(replicas, partitions)
    options.device_assignment = xla_client.DeviceAssignment.create(devices)
    build = options.executable_build_options
    build.use_spmd_partitioning = partitions > 1
    build.use_shardy_partitioner = shardy
    build.allow_spmd_sharding_propagation_to_output = [partitions > 1]
    build.debug_options.xla_enable_hlo_passes_only = ",".join((*PASSES, *_hook_passes()))
    stop = _stop_at_the_hook if HAS_HOOK else _stop_after_a_dump
    return text_of(stop(_client(replicas * partitions), stablehlo, options))


def _hook_passes() -> list[str]:
    """Return the names of the pass that calls the hook. Newer versions number it, and make up to two in a compile."""
    return [HOOK_PASS, *(f"{HOOK_PASS}-{number}" for number in range(2 * next(_compiles)))]


@functools.lru_cache(maxsize=2)
def _client(devices: int) -> Any:
    return xla_client.make_cpu_client(num_devices=devices)


def _compile(client: Any, stablehlo: bytes, options: Any) -> None:
    client.compile_and_load(stablehlo, _jax.DeviceList(tuple(client.devices())), options)


def _stop_at_the_hook(client: Any, stablehlo: bytes, options: Any) -> bytes:
    reached: list[bytes] = []

    def stop(proto: bytes) -> None:
        reached.append(proto)
        raise RuntimeError("no code is wanted")

    _hooks.register_xla_transform("stop", _BEFORE_SCHEDULING, stop)
    try:
        _compile(client, stablehlo, options)
    except XlaError:
        if not reached:
            raise
    finally:
        _hooks.clear_xla_transform("stop", _BEFORE_SCHEDULING)
    if not reached:
        raise RuntimeError("XLA did not stop at the hook")
    return reached[0]


def _stop_after_a_dump(client: Any, stablehlo: bytes, options: Any) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        debug = options.executable_build_options.debug_options
        debug.xla_dump_to, debug.xla_dump_hlo_pass_re = folder, "dynamic_padder"
        debug.xla_dump_hlo_as_proto = True
        failure: Exception = RuntimeError("XLA did not stop after its padder")
        try:
            _compile(client, stablehlo, options)
        except XlaError as error:
            failure = error
        dumps = sorted(Path(folder).glob("*after_dynamic_padder*.pb"))
        if not dumps:
            raise failure
        return _module_in(dumps[-1].read_bytes())


def _module_in(dump: bytes) -> bytes:
    """A dump is an `HloProto`, which begins with its module: a tag, a length in groups of 7 bits, and the bytes."""
    length = shift = 0
    for position, byte in enumerate(dump[1:11], 2):
        length |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            return dump[position : position + length]
    raise ValueError("XLA's dump is not an HloProto")
