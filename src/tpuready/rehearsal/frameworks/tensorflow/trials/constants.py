"""What one eager call of a step would leave in a graph: its operations, and the values that come in from Python."""

import contextlib
import zlib
from collections.abc import Iterable, Iterator
from typing import Any
from unittest import mock

import numpy as np
import tensorflow as tf

from tpuready.records.location import Location
from tpuready.rehearsal.frames import UserCode
from tpuready.rehearsal.frameworks.tensorflow import internals

_SEEDS = ("seed", "seed2")
"""An eager draw gets new ones each time, and one in a graph goes on from its first."""
_execute = getattr(*internals.EXECUTE_EAGERLY)


def _reading_openly(*arguments: Any) -> Any:
    """An operation that is handed a variable reads it unseen, and the value would pass for one from Python."""
    return _execute(*map(_read, arguments))


def _read(argument: Any) -> Any:
    if type(argument) in (list, tuple):
        return type(argument)(map(_read, argument))
    return tf.convert_to_tensor(argument) if isinstance(argument, tf.Variable) else argument


class EagerTrace:
    """Two calls with equal traces would be served by one graph."""

    def __init__(self, code: UserCode, inputs: Iterable[Any]) -> None:
        self._code = code
        self._computed = set(map(internals.id_of, inputs)) - {None}
        self.operations: list[tuple[object, ...]] = []
        self._lines: list[Location | None] = []

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        callback = self._add
        internals.add_op_callback(callback)
        try:
            with mock.patch.object(*internals.EXECUTE_EAGERLY, _reading_openly):
                yield
        finally:
            internals.remove_op_callback(callback)

    def differs_from(self, other: "EagerTrace") -> bool:
        return self.operations != other.operations

    def first_difference(self, other: "EagerTrace") -> Location | None:
        """Return the user's line of the first operation that is not the other call's."""
        pairs = zip(self.operations, other.operations, self._lines, strict=False)
        return next((line for own, others, line in pairs if own != others), None)

    def _add(
        self, kind: Any, inputs: Any, attributes: Any, outputs: Any, op_name: Any = None, graph: Any = None
    ) -> None:
        if graph is not None:
            return
        pairs = zip((attributes or ())[::2], (attributes or ())[1::2], strict=True)
        settings = repr([pair for pair in pairs if pair[0] not in _SEEDS])
        self.operations.append((kind, settings, *map(self._described, inputs)))
        self._lines.append(self._code.here())
        self._computed.update(map(internals.id_of, outputs or ()))

    def _described(self, value: Any) -> object:
        if isinstance(value, list | tuple):
            return tuple(map(self._described, value))
        if internals.id_of(value) in self._computed:
            return None
        if getattr(value, "dtype", None) in (tf.resource, tf.variant):
            return internals.id_of(value) if value.dtype == tf.resource else None
        array = np.asarray(value)
        return array.shape, zlib.crc32(repr(array.tolist()).encode() if array.dtype == object else array.tobytes())
