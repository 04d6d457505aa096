"""`tpu.replicate` for a machine with no TPU: trace the step once, and leave a call to Python in its place."""

import functools
import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import tensorflow as tf

from tpuready.records.observations import StepInfo
from tpuready.rehearsal.frameworks.keras.calls import Calls
from tpuready.rehearsal.frameworks.keras.layers import Layers
from tpuready.rehearsal.frameworks.tensorflow import NAME, internals
from tpuready.rehearsal.frameworks.tensorflow.devices import CPU
from tpuready.rehearsal.frameworks.tensorflow.steps import graph_loops
from tpuready.rehearsal.frameworks.tensorflow.steps.call import Step
from tpuready.rehearsal.frameworks.tensorflow.tracing import traces, variables
from tpuready.rehearsal.frameworks.tensorflow.tracing.recipe import Recipe
from tpuready.rehearsal.frameworks.tensorflow.trials.repaired import Repaired
from tpuready.rehearsal.frameworks.tfdata.feeds import Feeds
from tpuready.rehearsal.session import Part, Session
from tpuready.rehearsal.steps.cost import MOST_EXECUTED_CORES
from tpuready.rehearsal.steps.pipeline import Pipeline
from tpuready.rehearsal.tensors import info_of


class _Thread(threading.local):
    step_name = "step"
    failed: StepInfo | None = None


class Replicator(Part):
    """What `strategy.run` has been asked to do."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.thread = _Thread()
        self.callbacks: list[_Callback] = []
        """TensorFlow's registry holds them only weakly."""

    @property
    def failed_step(self) -> StepInfo | None:
        """The step whose trace raised last in this thread."""
        return self.thread.failed


def install(session: Session) -> None:
    """Replace `tpu.replicate`, and watch what a step does while it is traced."""
    patcher, tracer = session.patcher, session.part(traces.Tracer)
    variables.install(session)
    patcher.replace(*internals.REPLICATE, functools.partial(_replicate, session))
    patcher.replace(*internals.ENCLOSING_CONTEXT, lambda: tracer.current and tracer.current.context)
    for collective in internals.COLLECTIVES:
        patcher.around(*collective)(tracer.with_core_number)

    @patcher.around(*internals.VALIDATE_STEP)
    def _(validate: Any, function: Any) -> None:
        named = function if hasattr(function, "__name__") else getattr(function, "func", None)
        session.part(Replicator).thread.step_name = getattr(named, "__name__", "step")
        validate(function)

    @patcher.around(tf.GradientTape, "gradient")
    def _(gradient: Any, tape: Any, target: Any, *args: Any, **kwargs: Any) -> Any:
        if made := tracer.current:
            made.losses += [loss for loss in tf.nest.flatten(target) if isinstance(loss, tf.Tensor)]
        return gradient(tape, target, *args, **kwargs)

    @patcher.around(internals.Function, "__init__")
    def _(initialize: Any, function: Any, *args: Any, **kwargs: Any) -> None:
        # A step is lowered whole in any case, and XLA on the CPU cannot call back into the rehearsal.
        if kwargs.get("jit_compile"):
            kwargs["jit_compile"] = None
        initialize(function, *args, **kwargs)


def _replicate(
    session: Session,
    computation: Any,
    inputs: Any,
    maximum_shapes: Any = None,
    padding_spec: Any = None,
    **options: Any,
) -> list[Any]:
    tracer = session.part(traces.Tracer)
    if tracer.current:
        raise ValueError("TPU computations cannot be nested: strategy.run was called inside a step")
    structure, *_ = inputs = internals.convert_variables_to_tensors(inputs)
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
        tracer,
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
    info, trace = _trace(session, recipe, len(inputs))
    session.part(Repaired).traced(info, recipe)
    graph_loops.mark_step()
    outputs = _call_back(Step(session, info, recipe, trace), trace, tensors)
    return [_packed(trace.outputs, values) for values in outputs]


def _common_shape(tensors: Sequence[Any]) -> Any:
    return tensors[0].shape.most_specific_common_supertype([tensor.shape for tensor in tensors])


def _trace(session: Session, recipe: Recipe, cores: int) -> tuple[StepInfo, traces.Trace]:
    thread, feeds, call = session.part(Replicator).thread, session.part(Feeds), session.part(Calls).current
    name, inputs = call.step_name if call else thread.step_name, tuple(map(info_of, recipe.specs))
    info = StepInfo(name, session.code.stack(), inputs, cores, feed=feeds.like(inputs), framework=NAME)
    with session.part(Layers).recording() as layers:
        try:
            trace = recipe.trace(cores)
        except Exception:
            thread.failed = info
            raise
        finally:
            if session.job.shapes:
                session.part(Pipeline).report_stages(info, feeds.stages_of(info.feed), layers)
    return replace(info, trains=bool(trace.taps)), trace


def _packed(structure: Any, values: Sequence[Any]) -> Any:
    remaining = iter(values)
    flat = tf.nest.flatten(structure, expand_composites=True)
    flat = [next(remaining) if traces.is_value(result) else result for result in flat]
    return tf.nest.pack_sequence_as(structure, flat, expand_composites=True)


@dataclass
class _Callback(internals.EagerFunc):
    """What the graph calls in place of the TPU. It gets every core's inputs, then every core's captures."""

    step: Step
    cores: int
    inputs: int
    captures: int

    def __call__(self, device: Any, token: Any, arguments: Sequence[Any]) -> list[Any] | None:
        with internals.eager_mode(), tf.device(CPU):
            inputs = _chunks(arguments[: self.cores * self.inputs], self.inputs, self.cores)
            captures = _chunks(arguments[self.cores * self.inputs :], self.captures, self.cores)
            return [tensor for core in self.step(inputs, captures) for tensor in core] or None


def _chunks(values: Sequence[Any], size: int, count: int) -> list[Sequence[Any]]:
    return [values[at * size : (at + 1) * size] for at in range(count)]


def _call_back(step: Step, trace: traces.Trace, inputs: list[list[Any]]) -> list[Sequence[Any]]:
    """Add the call to the outer graph. It takes the variables' handles, so reads and writes stay in order."""
    graph, cores = trace.graph, len(inputs)
    deferred = tf.nest.flatten([make() for make in graph.deferred_external_captures], expand_composites=True)
    captured = [*graph.external_captures, *deferred]
    executed = range(cores if cores <= MOST_EXECUTED_CORES else 1)
    copies = [
        trace.copies[id(each)][core] if id(each) in trace.copies else each for core in executed for each in captured
    ]
    callback = _Callback(step, cores, len(inputs[0]), len(captured))
    step.session.part(Replicator).callbacks.append(callback)
    outputs = internals.eager_py_func(
        input=[*(tensor for core in inputs for tensor in core), *copies],
        token=internals.python_functions.insert(callback),
        Tout=[output.dtype for output in graph.outputs] * cores,
        name="tpu_step",
    )
    if not graph.outputs:
        return [()] * cores
    for output, traced in zip(outputs, graph.outputs * cores, strict=True):
        output.set_shape(traced.shape)
    return _chunks(outputs, len(graph.outputs), cores)
