"""Executing a trace on every core at once: a thread for each, and real sums between them."""

import collections
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from tpuready.rehearsal.frameworks.tensorflow.tracing import graphs
from tpuready.rehearsal.frameworks.tensorflow.tracing.traces import Trace
from tpuready.rehearsal.frameworks.tfdata import one_hot

_SEEDED = {"StatelessRandomGetKeyCounter": 0, "StatelessRandomGetKeyCounterAlg": 0} | dict.fromkeys(
    ("StatelessRandomUniform", "StatelessRandomNormal", "StatelessTruncatedNormal", "StatelessRandomUniformInt"), 1
)
"""Operations that draw from a seed, with the position of that input."""


class Abandoned(Exception):
    """A core waited for one that had already stopped."""


Combine = Callable[[list[Any]], list[Any]]
"""Takes every core's value and returns every core's result."""


class Exchange:
    """Where the cores of one run hand each other their values."""

    def __init__(self, cores: int) -> None:
        self._cores = cores
        self._changed = threading.Condition()
        self._waiting: dict[object, tuple[dict[int, Any], list[Any]]] = {}
        self._left = False

    def share(self, key: object, core: int, value: Any, combine: Combine) -> Any:
        """Wait for every core's value at the same operation, and return this core's result."""
        with self._changed:
            values, results = self._waiting.setdefault(key, ({}, []))
            values[core] = value
            if len(values) == self._cores:
                del self._waiting[key]
                results += combine([values[each] for each in range(self._cores)])
                self._changed.notify_all()
            self._changed.wait_for(lambda: results or self._left)
            if not results:
                raise Abandoned("another core stopped before this sum across cores")
            return results[core]

    def leave(self) -> None:
        """Say that a core will share nothing more."""
        with self._changed:
            self._left = True
            self._changed.notify_all()


def padded(values: Sequence[Any]) -> list[Any]:
    """Pad uneven shards with zeros to one shape, as a TPU holds them."""
    shape = np.max([value.shape for value in values], axis=0)
    return [
        np.pad(each, [(0, n) for n in shape - each.shape]) if each.shape != tuple(shape) else each for each in values
    ]


def cross_core(node: Any, cores: int, share: Callable[[object, int, Any, Combine], Any]) -> Callable[[Any, Any], Any]:
    """Return the NumPy function for a `CrossReplicaSum` or `AllToAll` node."""
    key, sums = object(), node.op == "CrossReplicaSum"
    split, joined = (0, 0) if sums else (node.attr["split_dimension"].i, node.attr["concat_dimension"].i)

    def within(values: list[Any]) -> list[Any]:
        if sums:
            return [sum(values[1:], values[0]).astype(values[0].dtype, copy=False)] * len(values)
        parts = [np.split(each, len(values), split) for each in values]
        return [np.concatenate(column, joined) for column in zip(*parts, strict=True)]

    def exchange(value: Any, groups: Any) -> Any:
        def combine(everyone: list[Any]) -> list[Any]:
            results = list(everyone)
            for group in groups % cores:
                for member, result in zip(group, within(padded([everyone[each] for each in group])), strict=True):
                    results[member] = result
            return results

        # Copies both ways: TensorFlow computes in place on a slice of an array that it was handed.
        return np.array(share(key, int(groups.flat[0]) // cores, np.array(value), combine))

    return exchange


class Cores:
    """Runs one trace on all cores, and watches its seeds and one-hot indices."""

    def __init__(self, trace: Trace) -> None:
        self._cores = trace.cores
        self._exchange = Exchange(trace.cores)
        self.seeds: dict[Any, list[bytes]] = collections.defaultdict(list)
        """What each seeded operation was given in the latest run, in no order of cores."""
        self.one_hots: dict[Any, tuple[int, int, int]] = {}
        """For each `OneHot` that got an index past its depth: the lowest and highest index, and the depth."""
        self._function = graphs.Rewritten(trace, self._edit)

    def run(self, inputs: Sequence[Sequence[Any]]) -> list[list[Any]]:
        """Return each core's outputs, or raise the first error that was not caused by another."""
        self._exchange = Exchange(self._cores)
        self.seeds.clear()

        def on_core(core: int) -> list[Any]:
            try:
                return self._function(inputs[core])
            finally:
                self._exchange.leave()

        with ThreadPoolExecutor(self._cores) as threads:
            runs = [threads.submit(on_core, core) for core in range(self._cores)]
        errors = [error for run in runs if (error := run.exception())]
        if errors:
            raise min(errors, key=lambda error: Abandoned.__name__ in str(error))
        return [run.result() for run in runs]

    def _edit(self, function: graphs.Function, node: Any) -> None:
        if graphs.tap_number(node) is not None:
            function.drop(node)
        elif node.op in ("CrossReplicaSum", "AllToAll"):
            function.python_instead(node, cross_core(node, self._cores, lambda *args: self._exchange.share(*args)))
            function.in_turn(node)
        elif node.op in _SEEDED:
            op = function.operation(node)
            function.watch(node, lambda seed: self.seeds[op].append(seed.tobytes()), [_SEEDED[node.op]])
        elif node.op == "OneHot":
            function.watch(node, self._one_hot_watcher(function.operation(node)), [0, 1])

    def _one_hot_watcher(self, op: Any) -> Callable[[Any, Any], None]:
        def watch(indices: Any, depth: Any) -> None:
            if found := one_hot.beyond(indices, depth):
                self.one_hots[op] = found

        return watch
