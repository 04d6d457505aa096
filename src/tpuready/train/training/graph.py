"""A traced function in one form for both backends, without names, source lines or operations that lead nowhere."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(eq=False)
class Value:
    """A tensor. `shape` has None for a length that is not known, and is None for a container of tensors."""

    shape: tuple[int | None, ...] | None
    dtype: str
    constant: Any = None
    """Its NumPy value, if the trace fixed it."""


@dataclass(eq=False)
class Operation:
    """One operation of the backend."""

    name: str
    settings: str
    inputs: list[Value]
    outputs: list[Value]
    along: Sequence[int | None] = ()
    """The lengths of the axes along which it moves or numbers elements; a reduction shows in the shapes instead."""
    bodies: list["Graph"] = field(default_factory=list)
    """The functions that it calls."""


class Graph:
    """The operations that lead from `inputs` to `outputs`, in order."""

    def __init__(self, inputs: list[Value], operations: list[Operation], outputs: list[Value]) -> None:
        self.inputs, self.outputs = inputs, outputs
        needed, kept = set(outputs), []
        for operation in reversed(operations):
            if not needed.isdisjoint(operation.outputs):
                needed.update(operation.inputs)
                kept.append(operation)
        self.operations = kept[::-1]
        self.gradients: Callable[[], Graph] | None = None
        """Traces the backward pass, if the function defines a part of it."""
        self.has_shape_tensors = False
        """Whether shapes are among its integers."""

    def walk(self) -> Iterator[Operation]:
        """Yield the operations, each followed by those of the functions that it calls."""
        for operation in self.operations:
            yield operation
            for body in operation.bodies:
                yield from body.walk()

    def constants(self) -> list[Any]:
        """Return the fixed values, in the order of their use."""
        used = [value for operation in self.operations for value in operation.inputs] + self.outputs
        own = [value.constant for value in dict.fromkeys(used) if value.constant is not None]
        return own + [constant for step in self.operations for body in step.bodies for constant in body.constants()]

    def text(self) -> str:
        """Spell out all but the fixed values."""
        numbers = {value: number for number, value in enumerate(self.inputs)}

        def spelled(values: list[Value]) -> str:
            return " ".join(f"{numbers.setdefault(v, len(numbers))}:{v.dtype}{v.shape}" for v in values)

        lines = [
            f"{spelled(step.outputs)} = {step.name}[{step.settings}] {spelled(step.inputs)}"
            + "".join(f" {{{body.text()}}}" for body in step.bodies)
            for step in self.operations
        ]
        return "\n".join([*lines, spelled(self.outputs)])
