"""The stand-in TPU for TensorFlow: its own `TPUStrategy`, with the layer below `tpu.replicate` replaced."""

from typing import Any

_OLDEST = (2, 16)


def install(tf: Any) -> None:
    """Patch TensorFlow, right after its import."""
    if tuple(int(part) for part in tf.__version__.split(".")[:2]) < _OLDEST:
        raise ImportError("it needs TensorFlow {}.{} or newer".format(*_OLDEST))
    from tpuready.rehearsal.frameworks.tensorflow import (
        batches,
        devices,
        errors,
        feeds,
        graph_loops,
        host,
        one_hot,
        replicate,
        sites,
    )

    for part in (sites, devices, feeds, batches, replicate, host, graph_loops, one_hot, errors):
        part.install()
