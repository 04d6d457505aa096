"""Start a program so that it leaves no trace: its writes land in scratch space and it has no network."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["Guard", "Policy"]

if TYPE_CHECKING:
    from tpuready.guard.launch import Guard, Policy
else:
    # The supervisor and the child import this package too, and start faster without the parent's side.
    def __getattr__(name: str) -> type:
        if name not in __all__:
            raise AttributeError(f"module 'tpuready.guard' has no attribute {name!r}")
        return getattr(import_module("tpuready.guard.launch"), name)
