"""Following the rows through a traced step, to the operations that need the whole batch.

A step gives the result of one core if it treats each row by itself, adds rows up, and does only linear things with
such a sum until the cores' sums are added. To tell the rows from any other axis, the step is traced for a large prime
number of them.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from tpuready.records.trials import Dataflow, Form, Mixing
from tpuready.rehearsal.frameworks.tensorflow import internals
from tpuready.rehearsal.frameworks.tensorflow.tracing import sites, traces, variables
from tpuready.rehearsal.frameworks.tensorflow.tracing.recipe import Recipe
from tpuready.rehearsal.frameworks.tensorflow.trials import noise

_ROWS = 1009
_SUMS: tuple[Form, ...] = ("total", "mean", "scaled")
_SHARED_BY_CORES = {"CrossReplicaSum", "AllToAll"}
_SIZES_ONLY = {"Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike", "VariableShape"}
_ADDS_ROWS = {
    *("Sum", "Mean", "MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3", "Einsum", "L2Loss", "BiasAddGrad"),
    *("Conv2DBackpropFilter", "Conv3DBackpropFilterV2", "DepthwiseConv2dNativeBackpropFilter"),
    *("UnsortedSegmentSum", "ScatterNd", "Bincount", "DenseBincount", "FusedBatchNormGradV3"),
}
_LINEAR = {
    *("Identity", "StopGradient", "PreventGradient", "EnsureShape", "CheckNumerics", "Cast", "Neg"),
    *("Reshape", "Squeeze", "ExpandDims", "Transpose", "Tile", "BroadcastTo", "Pad", "Fill", "SelectV2", "Select"),
    *("StridedSlice", "Slice", "Split", "SplitV", "Unpack", "Pack", "ConcatV2", "GatherV2", "StridedSliceGrad"),
    *("Add", "AddV2", "AddN", "Sub", "BiasAdd", "Sum", "Mean", "UnsortedSegmentSum"),
    *("BatchToSpaceND", "SpaceToBatchND", "ReverseV2", "OptionalFromValue", "OptionalGetValue"),
}
_PRODUCTS = {"Mul", "MulNoNan", "MatMul", "BatchMatMulV2", "BatchMatMulV3", "Einsum"}
_QUOTIENTS = {"RealDiv", "Div", "DivNoNan"}
_AXIS_INPUTS = {"ReverseV2": 1, "Roll": 2, "Cumsum": 1, "Cumprod": 1, "CumulativeLogsumexp": 1, "GatherV2": 2}
_FIXED_AXES = {"Softmax": -1, "LogSoftmax": -1, "TopKV2": -1, "RandomShuffle": 0}
_LOOPS = {"While", "StatelessWhile"}
_BRANCHES = {"PartitionedCall": ("f",), "StatefulPartitionedCall": ("f",)} | dict.fromkeys(
    ("If", "StatelessIf"), ("then_branch", "else_branch")
)


@dataclass(frozen=True)
class _Value:
    form: Form = "same"
    mixed_by: frozenset[Any] = frozenset()
    """The operations on its way that need the whole batch, each with its kind of `Mixing`."""
    is_gradient: bool = False


def of(name: str, recipe: Recipe, cores: int) -> Dataflow:
    """Trace a step again, and follow its rows. Call this where the step was first traced."""
    shapes = recipe.with_rows([spec.shape for spec in recipe.specs], _ROWS)
    trace = recipe.trace(
        cores, [tf.TensorSpec(shape, spec.dtype) for shape, spec in zip(shapes, recipe.specs, strict=True)]
    )
    real_rows = next((spec.shape[0] for spec, shared in zip(recipe.specs, recipe.sharded, strict=True) if shared), None)
    inputs = [_Value(), *(_Value("rows" if sharded else "same") for sharded in recipe.sharded)]
    summed = {at for at, known in variables.held(trace) if known.on_read == "sum"}
    inputs += [_Value("scaled" if at in summed else "same") for at in range(len(trace.graph.inputs) - len(inputs))]
    walk = _Walk(real_rows)
    outputs = walk.through(trace.graph, inputs)
    paths = internals.flatten_with_tuple_paths(trace.outputs, expand_composites=True)
    returned = [path for path, value in paths if traces.is_value(value)]
    dtypes = {output.dtype for op in trace.operations() for output in op.outputs}
    return Dataflow(
        name,
        {path: output.form for path, output in zip(returned, outputs, strict=True)},
        _described(walk.written),
        _described(pair for output in outputs for pair in output.mixed_by),
        not dtypes.isdisjoint({tf.bfloat16, tf.float16}),
    )


def _described(pairs: Iterable[tuple[Any, Any]]) -> tuple[Mixing, ...]:
    """Name one operation for each line. A backward operation repeats what its forward one has shown."""
    ordered = sorted(pairs, key=lambda pair: (internals.id_of(pair[0]), pair[0].name))
    forward = [pair for pair in ordered if not _is_backward(pair[0])]
    found: dict[object, Mixing] = {}
    for op, kind in forward or ordered:
        site = sites.of(op)
        mixing = Mixing(kind, op.type, site.location, site.layer, site.in_optimizer)
        found.setdefault((site.location, site.in_optimizer), mixing)
    return tuple(found.values())


class _Walk:
    def __init__(self, real_rows: int | None) -> None:
        self._real_rows = real_rows
        self.written: set[Any] = set()
        """The mixing operations whose results reach a variable."""

    def through(self, graph: Any, inputs: Sequence[_Value]) -> list[_Value]:
        values = {id(tensor): value for tensor, value in zip(graph.inputs, inputs, strict=False)}
        for op in graph.get_operations():
            if op.type != "Placeholder":
                given = [values.get(id(tensor), _Value()) for tensor in op.inputs]
                values.update(zip(map(id, op.outputs), self._results(op, given), strict=False))
        return [values.get(id(tensor), _Value()) for tensor in graph.outputs]

    def _results(self, op: Any, given: list[_Value]) -> list[_Value]:
        if op.type in _SIZES_ONLY:
            return [_Value() for _ in op.outputs]
        if op.type == "IdentityN":
            return given
        if op.type in _BRANCHES:
            return self._of_call(op, given)
        earlier = frozenset().union(*(each.mixed_by for each in given))
        if op.type != "ReadVariableOp" and any(tensor.dtype == tf.resource for tensor in op.inputs):
            self.written |= earlier
        of_gradient = any(each.is_gradient for each in given)
        results = []
        for output in op.outputs:
            form, kind = self._form(op, given, output)
            if kind == "sum" and of_gradient and not _is_backward(op):
                kind = "gradient"
            is_gradient = form in _SUMS and (of_gradient or _is_backward(op))
            results.append(_Value(form, earlier | {(op, kind)} if kind else earlier, is_gradient))
        return results

    def _of_call(self, op: Any, given: list[_Value]) -> list[_Value]:
        """Follow the rows into a function, or into both branches of a conditional."""
        test = frozenset[Any]()
        if len(_BRANCHES[op.type]) > 1:
            condition, *given = given
            test = condition.mixed_by
            if any(tensor.dtype == tf.resource for tensor in op.inputs):
                self.written |= test
        graphs = (internals.called_by(op.graph, op.get_attr(name).name).graph for name in _BRANCHES[op.type])
        joined = []
        for results in zip(*(self.through(graph, given) for graph in graphs), strict=True):
            form = next((each.form for each in results if each.form != "same"), results[0].form)
            mixed_by = test.union(*(each.mixed_by for each in results))
            joined.append(_Value(form, mixed_by, any(each.is_gradient for each in results)))
        return joined

    def _form(self, op: Any, given: list[_Value], output: Any) -> tuple[Form, str | None]:
        """Return a result's form, and the kind of mixing if the operation needs the whole batch for it."""
        forms = [each.form for each in given]
        sums = [at for at, form in enumerate(forms) if form in _SUMS]
        if op.type in _SHARED_BY_CORES:
            return "same", None
        if op.type in noise.OPERATIONS:
            if _has_rows(output):
                return "rows", None
            return ("mixed", "draw") if op.op_def.is_stateful else ("same", None)
        if sums and ("rows" in forms or _row_axes(output)):
            return "rows", "rows"
        if "rows" in forms:
            return _of_rows(op, forms, output)
        if "mixed" in forms:
            return "rows" if _row_axes(output) else "mixed", None
        return self._of_sums(op, forms, sums, output) if sums else ("same", None)

    def _of_sums(self, op: Any, forms: list[Form], sums: list[int], output: Any) -> tuple[Form, str | None]:
        first = forms[sums[0]]
        rounds = op.type == "Cast" and op.inputs[0].dtype.is_floating and not output.dtype.is_floating
        if op.type == "ReadVariableOp" or (op.type in _LINEAR and not rounds):
            return first if all(forms[at] == first for at in sums) else "scaled", None
        if len(sums) == 1 and (op.type in _PRODUCTS or op.type.endswith("Grad")):
            return "mean" if first == "mean" else "scaled", None
        if op.type in _QUOTIENTS and sums == [0]:
            divisor = tf.get_static_value(op.inputs[1]) if op.inputs[1].shape.rank == 0 else 1
            counts_rows = divisor is None or divisor % _ROWS == 0 or divisor == self._real_rows
            return "mean" if first == "total" and counts_rows else "scaled", None
        return "mixed", "sum"


def _of_rows(op: Any, forms: list[Form], output: Any) -> tuple[Form, str | None]:
    if op.type.startswith("FusedBatchNorm") and op.get_attr("is_training"):
        return "rows", "rows"
    if _has_rows(output):
        sizes = [output.shape[axis] for axis in _row_axes(output)]
        has_pairs = len(sizes) > 1 or any(size % _ROWS**2 == 0 for size in sizes)
        return "rows", "rows" if has_pairs or (forms[0] == "rows" and _works_along_rows(op)) else None
    if op.type in _LOOPS:  # a recurrent layer's, which hands its weights on, or adds up their gradients
        return "total" if _is_backward(op) and output.dtype.is_floating else forms[output.value_index], None
    if op.type in _ADDS_ROWS:
        return "mean" if op.type == "Mean" else "total", None
    return ("same", None) if op.type.startswith("FusedBatchNorm") else ("mixed", "rows")


def _works_along_rows(op: Any) -> bool:
    if op.type == "Where":  # it keeps another number of rows on each core
        return True
    if op.type == "StridedSlice":
        strides = tf.get_static_value(op.inputs[3])
        return strides is not None and strides[0] != 1 and not op.get_attr("ellipsis_mask") & 1
    if op.type not in _AXIS_INPUTS | _FIXED_AXES or not op.inputs[0].shape.rank:
        return False
    axes = _FIXED_AXES[op.type] if op.type in _FIXED_AXES else tf.get_static_value(op.inputs[_AXIS_INPUTS[op.type]])
    if axes is None:
        return True
    listed = axes.ravel() if hasattr(axes, "ravel") else [axes]
    return any(axis % op.inputs[0].shape.rank in _row_axes(op.inputs[0]) for axis in listed)


def _row_axes(tensor: Any) -> list[int]:
    sizes = tensor.shape if tensor.shape.rank else ()
    return [axis for axis, size in enumerate(sizes) if size and size % _ROWS == 0]


def _has_rows(tensor: Any) -> bool:
    """A size that the trace does not know may be the rows, and a list of tensors may hold some."""
    return bool(_row_axes(tensor)) or not tensor.shape.is_fully_defined() or tensor.dtype == tf.variant


def _is_backward(op: Any) -> bool:
    return any(part.startswith(("gradient_tape", "gradients")) for part in op.name.split("/"))
