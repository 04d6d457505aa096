"""`tpu.replicate` for a machine with no TPU: trace the step once, and leave a call to Python in its place."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import tensorflow as tf
from tensorflow.python.distribute import tpu_strategy
from tensorflow.python.eager import context
from tensorflow.python.eager.polymorphic_function import polymorphic_function
from tensorflow.python.ops import gen_script_ops, gen_tpu_ops, script_ops
from tensorflow.python.platform import device_context
from tensorflow.python.tpu import tpu
from tensorflow.python.util import variable_utils

from tpuready.records.findings import Stage
from tpuready.records.observations import Stages, StepInfo
from tpuready.rehearsal import channel, frames, patching
from tpuready.rehearsal.cost import MOST_EXECUTED_CORES
from tpuready.rehearsal.frameworks.keras import calls, layers
from tpuready.rehearsal.frameworks.tensorflow import feeds, graph_loops, tracing, variables
from tpuready.rehearsal.frameworks.tensorflow.devices import CPU
from tpuready.rehearsal.frameworks.tensorflow.recipe import Recipe
from tpuready.rehearsal.frameworks.tensorflow.steps import Step
from tpuready.rehearsal.patching import around


class _State(threading.local):
    name = "step"
    failed: StepInfo | None = None
    """The step whose trace raised last."""


state = _State()


def install() -> None:
    """Replace `tpu.replicate`, and watch what a step does while it is traced."""
    variables.install()
    patching.replace(tpu, "replicate", _replicate)
    patching.replace(device_context, "enclosing_tpu_context", lambda: (made := tracing.current()) and made.context)
    around(gen_tpu_ops, "cross_replica_sum")(tracing.with_core_number)
    around(gen_tpu_ops, "all_to_all")(tracing.with_core_number)

    @around(tpu_strategy, "validate_run_function")
    def _(validate: Any, function: Any) -> None:
        state.name = getattr(function, "__name__", None) or getattr(getattr(function, "func", 0), "__name__", "step")
        validate(function)

    @around(tf.GradientTape, "gradient")
    def _(gradient: Any, tape: Any, target: Any, *args: Any, **kwargs: Any) -> Any:
        if made := tracing.current():
            made.losses += [loss for loss in tf.nest.flatten(target) if isinstance(loss, tf.Tensor)]
        return gradient(tape, target, *args, **kwargs)

    @around(polymorphic_function.Function, "__init__")
    def _(initialize: Any, function: Any, *args: Any, **kwargs: Any) -> None:
        # A step is lowered whole in any case, and XLA on the CPU cannot call back into the rehearsal.
        initialize(function, *args, **kwargs | {"jit_compile": None} if kwargs.get("jit_compile") else kwargs)


def _replicate(
    computation: Any, inputs: Any, maximum_shapes: Any = None, padding_spec: Any = None, **options: Any
) -> list[Any]:
    if tracing.current():
        raise ValueError("TPU computations cannot be nested: strategy.run was called inside a step")
    structure, *_ = inputs = variable_utils.convert_variables_to_tensors(inputs)
    given = [tf.nest.flatten(core, expand_composites=True) for core in inputs]
    present = [at for at, value in enumerate(given[0]) if value is not None][1:]
    tensors = [[tf.convert_to_tensor(core[at]) for at in present] for core in given]
    columns = list(zip(*tensors, strict=True))
    specs = tuple(tf.TensorSpec(_common_shape(column), column[0].dtype) for column in columns)

    def flat_computation(core: Any, *values: Any) -> Any:
        flat = [core, *[None] * (len(given[0]) - 1)]
        for at, value in zip(present, values, strict=True):
            flat[at] = value
        return computation(*tf.nest.pack_sequence_as(structure, flat, expand_composites=True))

    # TensorFlow pads, and so makes dynamic, only what could differ between cores.
    padded = bool(maximum_shapes) and len(inputs) > 1 and options["xla_options"].enable_xla_dynamic_padder
    recipe = Recipe(
        flat_computation,
        specs,
        sharded=tuple(len(given) == 1 or any(core[at] is not given[0][at] for core in given) for at in present),
        dynamic=tuple(
            tuple(at for at, size in enumerate(spec.shape) if size is None) if padded else () for spec in specs
        ),
        literal_text=tuple(isinstance(given[0][at], str | bytes) for at in present),
        bucketed=padding_spec is not None,
        soft_placement=tf.config.get_soft_device_placement(),
        strategy=tf.distribute.get_strategy(),
        outer_graph=tf.compat.v1.get_default_graph(),
    )
    info, trace = _trace(recipe, len(inputs))
    graph_loops.mark_step()
    outputs = _call_back(Step(info, recipe, trace, by_keras=calls.current() is not None), trace, tensors)
    return [_packed(trace.outputs, values) for values in outputs]


def _common_shape(tensors: Sequence[Any]) -> Any:
    return tensors[0].shape.most_specific_common_supertype([tensor.shape for tensor in tensors])


def _trace(recipe: Recipe, cores: int) -> tuple[StepInfo, tracing.Trace]:
    inputs, call = tuple(map(layers.info_of, recipe.specs)), calls.current()
    info = StepInfo(call.step_name if call else state.name, frames.stack(), inputs, cores, feed=feeds.feeding(inputs))
    stages = layers.state.stages = [] if channel.job.shapes else None
    try:
        trace = recipe.trace(cores)
    except Exception:
        state.failed = info
        raise
    finally:
        layers.state.stages = None
        if stages is not None:
            path = (*feeds.stages_of(info.feed), Stage("", "per-core batch", inputs), *stages)
            channel.emit_once(Stages(tuple(replace(stage, step=info.name) for stage in path)))
    return replace(info, trains=bool(trace.taps)), trace


def _packed(structure: Any, values: Sequence[Any]) -> Any:
    remaining = iter(values)
    flat = tf.nest.flatten(structure, expand_composites=True)
    flat = [next(remaining) if tracing.is_value(result) else result for result in flat]
    return tf.nest.pack_sequence_as(structure, flat, expand_composites=True)


@dataclass
class _Callback(script_ops.EagerFunc):
    """What the graph calls in place of the TPU. It gets every core's inputs, then every core's captures."""

    step: Step
    cores: int
    inputs: int
    captures: int

    def __call__(self, device: Any, token: Any, arguments: Sequence[Any]) -> list[Any] | None:
        with context.eager_mode(), tf.device(CPU):
            inputs = _chunks(arguments[: self.cores * self.inputs], self.inputs, self.cores)
            captures = _chunks(arguments[self.cores * self.inputs :], self.captures, self.cores)
            return [tensor for core in self.step(inputs, captures) for tensor in core] or None


def _chunks(values: Sequence[Any], size: int, count: int) -> list[Sequence[Any]]:
    return [values[at * size : (at + 1) * size] for at in range(count)]


def _call_back(step: Step, trace: tracing.Trace, inputs: list[list[Any]]) -> list[Sequence[Any]]:
    """Add the call to the outer graph. It takes the variables' handles, so reads and writes stay in order."""
    graph, cores = trace.graph, len(inputs)
    deferred = tf.nest.flatten([make() for make in graph.deferred_external_captures], expand_composites=True)
    captured = [*graph.external_captures, *deferred]
    executed = range(cores if cores <= MOST_EXECUTED_CORES else 1)
    copies = [
        trace.copies[id(each)][core] if id(each) in trace.copies else each for core in executed for each in captured
    ]
    callback = _Callback(step, cores, len(inputs[0]), len(captured))
    _callbacks.append(callback)
    outputs = gen_script_ops.eager_py_func(
        input=[*(tensor for core in inputs for tensor in core), *copies],
        token=script_ops._py_funcs.insert(callback),
        Tout=[output.dtype for output in graph.outputs] * cores,
        name="tpu_step",
    )
    if not graph.outputs:
        return [()] * cores
    for output, traced in zip(outputs, graph.outputs * cores, strict=True):
        output.set_shape(traced.shape)
    return _chunks(outputs, len(graph.outputs), cores)


_callbacks: list[_Callback] = []
"""TensorFlow's registry holds them weakly."""
