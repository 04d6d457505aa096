"""Python inside a pipeline that feeds a pod. TensorFlow runs the pipeline on the pod's workers, which lack it."""

import itertools
import sys
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from tpuready.records.hosts import PythonInPipeline
from tpuready.rehearsal import frames
from tpuready.rehearsal.frameworks.tfdata import internals
from tpuready.rehearsal.session import Part, Session

# Made-up data and the rehearsal's own watches use Python where the real pipeline has none.
_OWN_PYTHON = ("tpuready.rehearsal.data.", "tpuready.guard.", "tpuready.rehearsal.frameworks.tfdata.one_hot")


class PythonCalls(Part):
    """The Python functions that the program has put into graphs, by the token that their operations carry."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._calls: dict[bytes, tuple[Any, Any]] = {}

    def install(self) -> None:
        self._session.patcher.around(*internals.REGISTER_PYTHON)(self._register)

    def _register(self, insert: Any, function: Any) -> Any:
        token, code = insert(function), self._session.code
        inside = itertools.takewhile(lambda frame: not code.locate(frame), frames.outwards(sys._getframe()))
        modules = [frames.module_of(frame) for frame in inside]
        if not any(module.startswith(_OWN_PYTHON) for module in modules):
            self._calls[token.encode()] = (
                "generator" if internals.RUNS_GENERATORS in modules else "function",
                code.here(),
            )
        return token

    def examine(self, dataset: Any) -> None:
        """Report the calls of Python in a pipeline that is being distributed."""
        if self._calls and isinstance(dataset, tf.data.Dataset):
            with self._session.contained():
                for token in filter(self._calls.__contains__, _tokens(dataset)):
                    self._session.emit_once(PythonInPipeline(*self._calls[token], self._session.code.stack()))


def _tokens(dataset: Any) -> Iterator[bytes]:
    """Yield the token of each call of Python in a pipeline's functions, however deeply they are nested."""
    for wrapper in internals.functions_of(dataset):
        graph = wrapper.function.graph.as_graph_def()
        nodes = itertools.chain(graph.node, *(function.node_def for function in graph.library.function))
        yield from (node.attr["token"].s for node in nodes if "PyFunc" in node.op)
    for source in internals.inputs_of(dataset):
        yield from _tokens(source)
