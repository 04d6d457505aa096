"""The stand-in TPU for JAX: CPU devices that pass for the target's, and a watch on what the program compiles."""

from typing import Any

_OLDEST = (0, 7)


def install(jax: Any) -> None:
    """Patch JAX, right after its import. TensorFlow imports it too, so this must start no backend."""
    if tuple(int(part) for part in jax.__version__.split(".")[:2]) < _OLDEST:
        raise ImportError("it needs JAX {}.{} or newer".format(*_OLDEST))
    from tpuready.rehearsal.frameworks.jax import devices, jitting, lowering

    for part in (devices, lowering, jitting):
        part.install()
