"""A fingerprint of the program's own Python objects, which shows what a call has changed or drawn from."""

import argparse
import collections
import itertools
import random
import sys
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tpuready.records.trials import PythonValue
from tpuready.rehearsal import frames
from tpuready.rehearsal.frames import UserCode

_DEEPEST = 4
_MOST_ITEMS = 64
"""So many are looked at from each end of a collection."""
_MOST_ARRAY_BYTES = 2**16
_PLAIN = (type(None), bool, int, float, str, bytes)
_NAMESPACES = (types.SimpleNamespace, argparse.Namespace)


class Fingerprint:
    """The values that the user's modules and running functions can reach, each under the name that leads to it."""

    def __init__(self, code: UserCode) -> None:
        import numpy as np

        self._code = code
        self._seen: set[int] = set()
        self._values: dict[str, object] = {}
        self._generators: dict[str, object] = {"random": random.getstate(), "numpy.random": _state(np.random)}
        for namespace in self._namespaces():
            for name, value in list(namespace.items()):
                if not name.startswith("__"):
                    self._add(name, value, 0)

    def changes_since(self, earlier: "Fingerprint") -> Iterator[PythonValue]:
        for name, state in self._generators.items():
            if earlier._generators.get(name, state) != state:
                yield PythonValue("drawn", name)
        for name, value in self._values.items():
            if name in earlier._values and earlier._values[name] != value:
                yield PythonValue("written", name)

    def _namespaces(self) -> Iterator[Mapping[str, Any]]:
        for frame in frames.outwards(sys._getframe()):
            if self._code.locate(frame):
                yield from (frame.f_globals, frame.f_locals)
        for module in list(sys.modules.values()):
            if type(module) is types.ModuleType and vars(module).get("__file__") in self._code.sources:
                yield vars(module)

    def _add(self, name: str, value: Any, depth: int) -> None:
        import numpy as np

        if isinstance(value, _PLAIN):
            self._values.setdefault(name, repr(value))  # NaN equals NaN
        elif isinstance(value, random.Random | np.random.Generator | np.random.RandomState):
            self._generators[name] = _state(value)
        elif isinstance(value, np.ndarray) and value.nbytes <= _MOST_ARRAY_BYTES:
            self._values.setdefault(name, value.tobytes())
        else:
            parts = self._parts(value)
            self._values.setdefault(name, (id(value), len(parts)))
            if depth < _DEEPEST and id(value) not in self._seen:
                self._seen.add(id(value))
                for spelling, part in _ends(value, parts):
                    self._add(name + spelling, part, depth + 1)

    def _parts(self, value: Any) -> Any:
        """Return what a collection holds, or the public attributes of one of the user's classes or objects."""
        if isinstance(value, dict | list | tuple | set | collections.deque):
            return value
        kind = value if isinstance(value, type) else type(value)
        module = vars(sys.modules.get(kind.__module__) or sys)
        is_users = kind.__module__ == "__main__" or module.get("__file__") in self._code.sources
        if is_users or isinstance(value, _NAMESPACES):
            return {name: part for name, part in getattr(value, "__dict__", {}).items() if not name.startswith("_")}
        return ()


def _ends(owner: Any, parts: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(parts, set):
        return
    items: Iterable[Any] = parts.items() if isinstance(parts, dict) else enumerate(parts)
    if len(parts) > 2 * _MOST_ITEMS:
        keys = list(parts) if isinstance(parts, dict) else range(len(parts))
        items = ((key, parts[key]) for key in itertools.chain(keys[:_MOST_ITEMS], keys[-_MOST_ITEMS:]))
    for key, part in list(items):
        yield f"[{key!r}]" if parts is owner else f".{key}", part


def _state(generator: Any) -> object:
    if isinstance(generator, random.Random):
        return None if isinstance(generator, random.SystemRandom) else generator.getstate()
    state = generator.bit_generator.state if hasattr(generator, "integers") else generator.get_state(legacy=False)
    return repr(state)
