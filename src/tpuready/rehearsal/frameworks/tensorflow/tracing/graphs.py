"""Making a changed copy of a traced function, and of the functions that it calls."""

import contextlib
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from tpuready.rehearsal.frameworks.tensorflow import internals
from tpuready.rehearsal.frameworks.tensorflow.tracing.traces import GRADIENTS_TOKEN, Trace


class Function:
    """A copy that is being edited, node by node."""

    def __init__(self, definition: Any, graph: Any, keep: dict[Any, Any]) -> None:
        self.definition = definition
        self.changed = False
        self.last_in_turn: str | None = None
        self._graph = graph
        self._keep = keep
        self._renamed: dict[str, str] = {}

    def operation(self, node: Any) -> Any:
        """Return the traced operation behind a node, which knows its shapes."""
        return self._graph.get_operation_by_name(node.name)

    def become(self, node: Any, op: str, output: str | None = None, inputs: Sequence[str] | None = None) -> None:
        """Give a node another type, with no attributes. It keeps its place in the order of operations."""
        if output:
            position = 0
            for argument in self._outputs(node):
                for index in range(argument[1]):
                    self._renamed[f"{node.name}:{argument[0]}:{index}"] = f"{node.name}:{output}:{position}"
                    position += 1
        if inputs is not None:
            node.input[:] = [*inputs, *(name for name in node.input if name.startswith("^"))]
        node.op = op
        node.attr.clear()
        self.changed = True

    def drop(self, node: Any) -> None:
        """Make a node without results do nothing."""
        self.become(node, "NoOp", inputs=())

    def call_instead(
        self, node: Any, helper: Callable[..., Any], positions: Sequence[int] | None = None, shared: bool = False
    ) -> None:
        """Replace a node by a TensorFlow function of its inputs, or of those at `positions`.

        A `shared` helper needs no shapes, and is traced once for each dtype.
        """
        inputs = self.operation(node).inputs
        positions = range(len(inputs)) if positions is None else positions
        specs = tuple(tf.TensorSpec(None if shared else inputs[at].shape, inputs[at].dtype) for at in positions)
        if (concrete := self._keep.get((helper, specs))) is None:
            with tf.init_scope():
                traced = tf.function(lambda *values: helper(*values), autograph=False)
                concrete = self._keep[helper, specs] = traced.get_concrete_function(*specs)
        self.become(node, "PartitionedCall", "output", [node.input[at] for at in positions])
        node.attr["f"].func.name = concrete.name
        _set_types(node, "Tin", [spec.dtype for spec in specs])
        _set_types(node, "Tout", [output.dtype for output in concrete.outputs])

    def python_instead(self, node: Any, callback: Callable[..., Any]) -> None:
        """Replace a node by a function of NumPy arrays."""
        op = self.operation(node)
        self.become(node, "PyFunc", "output")
        self._make_python(node, callback, op.inputs, op.outputs)

    def watch(self, node: Any, callback: Callable[..., Any], positions: Sequence[int]) -> None:
        """Show some of a node's inputs to a function of NumPy arrays, before the node runs."""
        watcher = self.definition.node_def.add(name=f"{node.name}/watcher", op="PyFunc")
        watcher.input.extend(node.input[at] for at in positions)
        self._make_python(watcher, callback, [self.operation(node).inputs[at] for at in positions], ())
        node.input.append(f"^{watcher.name}")
        self.changed = True

    def watch_result(self, node: Any, callback: Callable[[Any], None], position: int) -> None:
        """Show one of a node's results to a function of a NumPy array."""
        results = [f"{node.name}:{name}:{index}" for name, count in self._outputs(node) for index in range(count)]
        watcher = self.definition.node_def.add(name=f"{node.name}/watcher_{len(self.definition.node_def)}", op="PyFunc")
        watcher.input.append(results[position])
        self._make_python(watcher, callback, [self.operation(node).outputs[position]], ())
        self.changed = True

    def cast_operand(self, node: Any, position: int, given: Any, wanted: Any) -> None:
        """Put a change of type in front of one of a node's inputs."""
        cast = self.definition.node_def.add(name=f"{node.name}/{wanted.name}_{position}", op="Cast")
        cast.input.append(node.input[position])
        cast.attr["SrcT"].type, cast.attr["DstT"].type = given.as_datatype_enum, wanted.as_datatype_enum
        cast.attr["Truncate"].b = False
        node.input[position] = f"{cast.name}:y:0"
        self.changed = True

    def in_turn(self, node: Any) -> None:
        """Run a node that waits for the other cores after the one before it, so that waits never fill the threads."""
        if self.last_in_turn not in (None, node.name):
            node.input.append(f"^{self.last_in_turn}")
        self.last_in_turn = node.name

    def rename(self, old: str, new: str) -> None:
        """Make whatever reads the tensor `old` read `new`."""
        self._renamed[old] = new

    def finish(self) -> None:
        """Point the readers of replaced results at the new ones."""
        if self._renamed:
            for node in self.definition.node_def:
                node.input[:] = [self._renamed.get(name, name) for name in node.input]
            for key, name in self.definition.ret.items():
                self.definition.ret[key] = self._renamed.get(name, name)
            self._renamed = {}

    def _make_python(self, node: Any, callback: Callable[..., Any], inputs: Any, outputs: Any) -> None:
        self._keep[id(callback)] = callback
        node.attr["token"].s = internals.python_functions.insert(callback).encode()
        _set_types(node, "Tin", [tensor.dtype for tensor in inputs])
        _set_types(node, "Tout", [tensor.dtype for tensor in outputs])

    def _outputs(self, node: Any) -> Iterator[tuple[str, int]]:
        for argument in self._graph.op_def_for_type(node.op).output_arg:
            if argument.number_attr:
                yield argument.name, node.attr[argument.number_attr].i
            else:
                yield argument.name, len(node.attr[argument.type_list_attr].list.type) if argument.type_list_attr else 1


def _set_types(node: Any, name: str, dtypes: Sequence[Any]) -> None:
    node.attr[name].list.SetInParent()
    node.attr[name].list.type[:] = [dtype.as_datatype_enum for dtype in dtypes]


def tap_number(node: Any) -> int | None:
    """Return which optimizer call a node marks, if any."""
    token = node.attr["token"].s.decode() if node.op == "PyFunc" else ""
    return int(token.removeprefix(GRADIENTS_TOKEN)) if token.startswith(GRADIENTS_TOKEN) else None


class Rewritten:
    """A trace with `edit` applied to every node, and `finish` to its outermost function; registered while it lives."""

    def __init__(
        self,
        trace: Trace,
        edit: Callable[[Function, Any], None],
        finish: Callable[[Function], None] | None = None,
    ) -> None:
        self._edit = edit
        self._keep: dict[Any, Any] = {None: trace}
        self._names: dict[str, str] = {}
        self._waiting: set[str] = set()
        self._added: list[str] = []
        weakref.finalize(self, _remove, self._added).atexit = False
        self._outputs = len(trace.graph.outputs)
        root = self._copy(trace.function)
        if finish:
            finish(root)
        self.name = self._register(root)

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        """Run the copy. Optimizing the graph first would take longer than the few steps that it runs."""
        options = tf.compat.v1.ConfigProto(allow_soft_placement=True)
        options.graph_options.rewrite_options.disable_meta_optimizer = True
        attributes = ("executor_type", "", "config_proto", options.SerializeToString())
        return list(internals.execute(self.name, self._outputs, list(inputs), attributes, internals.context()) or ())

    def _copy(self, traced: Any) -> Function:
        definition = internals.FunctionDef()
        definition.CopyFrom(traced.definition)
        graph = traced.graph
        function = Function(definition, graph, self._keep)
        for node in list(definition.node_def):
            node.device = ""
            self._edit(function, node)
            for value in node.attr.values():
                for called in (value.func,) if value.HasField("func") else value.list.func:
                    name = self._name_of(called.name, graph)
                    function.changed |= name != called.name
                    called.name = name
                    if name in self._waiting:
                        function.in_turn(node)
        function.finish()
        return function

    def _name_of(self, name: str, caller: Any) -> str:
        if name not in self._names:
            traced = internals.called_by(caller, name)
            function = traced and self._copy(traced)
            self._names[name] = self._register(function) if function and function.changed else name
            if function and function.last_in_turn:
                self._waiting.add(self._names[name])
        return self._names[name]

    def _register(self, function: Function) -> str:
        signature = function.definition.signature
        signature.name = f"{signature.name}_{internals.uid()}"
        internals.context().add_function_def(function.definition)
        self._added.append(signature.name)
        return str(signature.name)


def _remove(names: list[str]) -> None:
    for name in names:
        internals.remove_function(name)


@contextlib.contextmanager
def unoptimized() -> Iterator[None]:
    """Optimizing a graph that takes every core's variables would take longer than the few steps that it runs."""
    eager = internals.context()
    before = eager.function_call_options
    config = tf.compat.v1.ConfigProto.FromString(before.config_proto_serialized)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    eager.function_call_options = internals.FunctionCallOptions(before.executor_type, config)
    try:
        yield
    finally:
        eager.function_call_options = before
