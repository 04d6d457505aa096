"""Lowering a trace to HLO as a TPU build of TensorFlow would.

Stock TensorFlow has only XLA's CPU kernels. They emit the same HLO as the TPU's, except for the operations below.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import tensorflow as tf

from tpuready.records.observations import Operation
from tpuready.rehearsal.frameworks.tensorflow import internals
from tpuready.rehearsal.frameworks.tensorflow.devices import CPU
from tpuready.rehearsal.frameworks.tensorflow.tracing import graphs, hlo, sites
from tpuready.rehearsal.frameworks.tensorflow.tracing.traces import Trace
from tpuready.rehearsal.steps.call import CannotLower

_RESIZES = {
    "ResizeBilinear": "ResizeBilinear",
    "ResizeBilinearGrad": "ResizeBilinearGrad",
    "ResizeNearestNeighbor": "ResizeNearest",
    "ResizeNearestNeighborGrad": "ResizeNearestGrad",
}
_INSIDE_A_RESIZE = re.compile(rf"({'|'.join(_RESIZES)})(_\d+)?/\w+` with op \w+")
"""A message about the operations that mark a resize, which the user knows nothing of."""
_ALGORITHM = 3
"""The input of a stateless random operation that names its generator."""
_MOST_HOST_KINDS = 64
_TYPE_ATTRIBUTE = re.compile(r"(\w+)=\[?(DT_\w+(?:, DT_\w+)*)")

_Kind = tuple[str, tuple[tuple[str, str], ...]]
"""An operation's type and, if it has a kernel for other dtypes, the attributes that hold the ones it lacks."""


@dataclass
class Lowerer:
    """Lowers one trace, for any sizes."""

    trace: Trace
    soft_placement: bool
    host_kinds: set[_Kind] = field(default_factory=set)
    moved: dict[Operation, None] = field(default_factory=dict)
    """The operations that soft placement moves to the host."""

    def lower(
        self, specs: Sequence[Any], dynamic: Sequence[Sequence[int]], captures: Sequence[Any], texts: Sequence[int]
    ) -> hlo.Program:
        """Lower for inputs of these sizes, which are only bounds along the `dynamic` axes.

        The inputs at the positions `texts` are strings, and stay on the host.
        """
        dynamic = [() if at in texts else axes for at, axes in enumerate(dynamic)]
        specs = [tf.TensorSpec((), tf.int32) if at in texts else spec for at, spec in enumerate(specs)]
        sizes = [tf.TensorSpec((), tf.int32)] * sum(map(len, dynamic))
        with internals.eager_mode(), tf.device(CPU):
            # The lowering reads the shape of every resource as a variable's, which a table does not have.
            captures = [tf.Variable(0.0).handle if _is_other_resource(each) else each for each in captures]
        while True:
            function = graphs.Rewritten(self.trace, self._edit, lambda root: _set_inputs(root, dynamic, texts))
            try:
                code = internals.context().get_compiler_ir(
                    device_name=CPU,
                    platform_name=None,
                    function_name=function.name,
                    flat_args=[*sizes, *specs],
                    captured_inputs=captures,
                    stage="hlo_serialized",
                )
            except (ValueError, tf.errors.OpError) as error:
                missing = set(_without_kernel(str(error))) - self.host_kinds
                if not self.soft_placement or not missing or len(self.host_kinds) > _MOST_HOST_KINDS:
                    raise CannotLower(_INSIDE_A_RESIZE.sub(r"\1\2` with op \1", str(error))) from error
                self.host_kinds |= missing
            else:
                return hlo.Program(code, self.trace.index)

    def _edit(self, function: graphs.Function, node: Any) -> None:
        if graphs.tap_number(node) is not None:
            function.drop(node)
        elif any(_is_of_kind(node, kind) for kind in self.host_kinds):
            moved = sites.operation(function.operation(node))
            # `tf.summary` writes inside a condition of its own.
            self.moved[replace(moved, kind="WriteSummary") if "summary_cond" in node.name else moved] = None
            _leave_to_host(function, node)
        elif internals.OUTSIDE_COMPILATION in node.attr and node.op != "Const":
            _leave_to_host(function, node)
        elif node.op == "CrossReplicaSum":
            function.call_instead(node, self._sum, [0], shared=True)
        elif node.op == "AllToAll":
            split, joined, count = (
                node.attr[name].i for name in ("split_dimension", "concat_dimension", "split_count")
            )
            function.call_instead(node, lambda value: tf.concat(tf.split(self._sum(value), count, split), joined), [0])
        elif node.op in _RESIZES:
            _mark_resize(function, node)
        elif node.op == "StatelessRandomGetKeyCounter":
            function.call_instead(node, _key_and_counter, shared=True)
        elif (
            node.op.startswith(("StatelessRandom", "StatelessTruncated", "StatelessShuffle"))
            and len(node.input) > _ALGORITHM
        ):
            _mark_generator(function, node)

    def _sum(self, value: Any) -> Any:
        if value.dtype not in (tf.half, tf.bfloat16, tf.float32, tf.int32, tf.uint32):
            return tf.cast(self._sum(tf.cast(value, tf.float32)), value.dtype)
        return internals.xla_all_reduce(value, [list(range(self.trace.cores))], "Add", "CrossReplica")


def _without_kernel(message: str) -> Iterator[_Kind]:
    for part in message.split("No registered '")[1:]:
        requested = re.search(r"Requested Attributes: (.*)", part)
        yield part.partition("'")[0], tuple(_TYPE_ATTRIBUTE.findall(requested[1])) if requested else ()


def _is_of_kind(node: Any, kind: _Kind) -> bool:
    def dtypes(name: str) -> str:
        return ", ".join(map(internals.DataType.Name, node.attr[name].list.type or [node.attr[name].type]))

    return node.op == kind[0] and all(name not in node.attr or dtypes(name) == wanted for name, wanted in kind[1])


def _is_other_resource(tensor: Any) -> bool:
    if tensor.dtype != tf.resource:
        return False
    try:
        return not tf.raw_ops.VarIsInitializedOp(resource=tensor)
    except tf.errors.OpError:
        return True


def _constant(definition: Any, name: str, value: Any, dtype: Any) -> str:
    node = definition.node_def.add(name=name, op="Const")
    node.attr["dtype"].type = dtype.as_datatype_enum
    node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(value, dtype))
    return f"{name}:output:0"


def _set_inputs(root: graphs.Function, dynamic: Sequence[Sequence[int]], texts: Sequence[int]) -> None:
    """Give the function a leading argument for the real size of each dynamic axis, and take its strings away."""
    definition = root.definition
    arguments = list(definition.signature.input_arg)
    sizes, steps = [], []
    for argument, axes in zip(arguments, dynamic, strict=False):
        source = argument.name
        for axis in axes:
            name = f"{argument.name}_axis{axis}"
            sizes.append(type(argument)(name=f"{name}_size", type=tf.int32.as_datatype_enum))
            steps.append((name, source, axis, argument.type))
            source = f"{name}:output:0"
        root.rename(argument.name, source)
    for at in texts:
        arguments[at].type = tf.int32.as_datatype_enum
        root.rename(arguments[at].name, _constant(definition, f"{arguments[at].name}_text", "", tf.string))
    root.finish()
    for name, source, axis, dtype in steps:
        inputs = [source, _constant(definition, f"{name}_number", axis, tf.int32), f"{name}_size"]
        definition.node_def.add(name=name, op="XlaSetDynamicDimensionSize", input=inputs).attr["T"].type = dtype
    signature = type(definition.signature)(input_arg=[*sizes, *arguments])
    del definition.signature.input_arg[:]
    definition.signature.input_arg.extend(signature.input_arg)
    definition.arg_attr.clear()
    definition.attr.pop(internals.INPUT_SHAPES, None)
    definition.attr[internals.MUST_COMPILE].b = True


def _mark_resize(function: graphs.Function, node: Any) -> None:
    """Stand in for the TPU's custom call with a pad of the right shape, which `hlo` then turns into that call.

    The call itself needs its shape as an attribute, and that is known only once the bounds have been propagated.
    """
    target, dtype = _RESIZES[node.op], function.operation(node).outputs[0].dtype
    config = '"{:d}{:d}"'.format(node.attr["align_corners"].b, node.attr["half_pixel_centers"].b)

    def marked(images: Any, size: Any) -> Any:
        marker = internals.custom_call(
            (images,), target_name=hlo.MARK + target, backend_config=config, dtype=dtype, shape=()
        )
        if target == "ResizeBilinearGrad":  # its second input is the original image
            return internals.pad(tf.cast(size, dtype), marker, [0] * 4, [0] * 4, [0] * 4)
        corner = tf.cast(tf.reduce_max(images, (1, 2), keepdims=True), dtype)
        # Unlike XlaPad, this takes the bound of a size that is dynamic, as the TPU's kernel does.
        return tf.pad(corner, [[0, 0], [0, size[0] - 1], [0, size[1] - 1], [0, 0]], constant_values=marker)

    function.call_instead(node, marked)


def _key_and_counter(seed: Any) -> tuple[Any, Any]:
    """The TPU takes a seed as it is, where the CPU scrambles it first."""
    return tf.reshape(tf.bitcast(tf.cast(seed, tf.uint32), tf.uint64), [1]), tf.zeros([2], tf.uint64)


def _mark_generator(function: graphs.Function, node: Any) -> None:
    """Left to choose, the CPU takes Philox, which needs 30 times the result's memory on a TPU. The TPU takes its own.

    That one cannot be named here. ThreeFry has the same state, and `hlo` then swaps the two.
    """
    op, choices = function.operation(node), tf.random.Algorithm
    named = [argument.name for argument in op.op_def.input_arg[_ALGORITHM:]][:1] == ["alg"]
    if named and tf.get_static_value(op.inputs[_ALGORITHM]) == choices.AUTO_SELECT.value:
        node.input[_ALGORITHM] = _constant(function.definition, f"{node.name}/marked", choices.THREEFRY.value, tf.int32)
        function.changed = True


def _leave_to_host(function: graphs.Function, node: Any) -> None:
    """Replace an operation by results that the compiler knows nothing about but their shapes."""
    op = function.operation(node)
    if not op.outputs:
        function.drop(node)
        return
    models = [at for at, tensor in enumerate(op.inputs) if tensor.dtype.is_numeric and tensor.shape.rank != 0][:1]

    def opaque(output: Any, model: Any = None) -> Any:
        if output.dtype == tf.string:
            return tf.constant("")
        if output.shape.rank is None:
            shape = [] if model is None else tf.shape(model)
        else:
            known = range(model.shape.rank or 0) if model is not None else ()
            shape = [size or (tf.shape(model)[at] if at in known else 1) for at, size in enumerate(output.shape)]
        return internals.optimization_barrier(tf.zeros(shape, output.dtype))[0]

    function.call_instead(node, lambda *model: [opaque(output, *model) for output in op.outputs], models)
