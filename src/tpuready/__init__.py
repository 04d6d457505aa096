"""Find out on a laptop what will fail on a TPU, and train in a way that cannot."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Public names load on first use, so that the command line starts without NumPy or a framework.
_HOMES = {
    "Augment": "tpuready.train.images",
    "ImageFolder": "tpuready.train.images",
    "Trainer": "tpuready.train.training.trainer",
    "check": "tpuready.checking",
    "connect": "tpuready.train.training.hardware",
    "sample_images": "tpuready.train.recipes.samples",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tpuready' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def load_ipython_extension(shell: Any) -> None:
    """Add `%tpuready` to a notebook; `%load_ext tpuready` calls this."""
    import_module("tpuready.notebook").install(shell)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
