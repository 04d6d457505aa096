"""Tensors as their shapes and types."""

from dataclasses import dataclass

from tpuready.records.location import Location

Shape = tuple[int | None, ...] | None
"""A tensor's dimensions; None stands for an unknown dimension, or for an unknown rank."""


@dataclass(frozen=True)
class TensorInfo:
    """A tensor's shape and dtype."""

    shape: Shape
    dtype: str


@dataclass(frozen=True)
class Stage:
    """The tensors at one stage on the way through a step: data set, global batch, per-core batch or a layer."""

    step: str
    name: str
    tensors: tuple[TensorInfo, ...]
    location: Location | None = None
