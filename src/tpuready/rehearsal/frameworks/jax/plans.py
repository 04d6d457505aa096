"""What is worked out once for each traced step: its description, its lowering, and whether to run it."""

import contextlib
import functools
import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import jax
from jax._src import dispatch
from jax._src import mesh as meshes

from tpuready.records.compiling import Module
from tpuready.records.findings import Shape, TensorInfo
from tpuready.records.observations import CalledBack, Lowered, Operation, Placed, Refused, StepInfo
from tpuready.rehearsal import channel, cost, frames, resizing, variety
from tpuready.rehearsal.frameworks.jax import arguments, devices, equations, feeds, labels, lowering, replicas
from tpuready.rehearsal.frameworks.jax.arguments import Batch, Invocation
from tpuready.rehearsal.frameworks.jax.equations import Equation
from tpuready.rehearsal.frameworks.keras import calls

_CALLBACKS = {"pure_callback", "io_callback", "debug_callback", "debug_print"}
_SPREADS = {"shard_map", "sharding_constraint", "reshard"}
_KERAS_STEPS = {"train_step", "test_step", "predict_step", "multi_step_scan"}

_lowered: dict[Hashable, list[tuple[Shape, ...]]] = {}
"""The batch shapes that each line's step over one model was compiled for."""


@dataclass(frozen=True)
class Origin:
    """Who made a compiled function, and how."""

    name: str
    by_keras: bool = False
    mapped: bool = False


@dataclass
class Trace:
    """A computation, whatever its arrays' places."""

    closed: Any
    """Held, so that its identity is not given to another."""
    jaxpr: Any
    equations: list[Equation]
    trains: bool
    is_step: bool
    plans: dict[Hashable, "Plan"] = field(default_factory=dict)

    @classmethod
    def of(cls, call: Invocation, origin: Origin) -> "Trace":
        jaxpr = equations.live(call.traced.jaxpr)
        every = list(equations.walk(jaxpr))
        trains = any(map(equations.is_gradient, every))
        read = {id(atom) for eqn in jaxpr.eqns for atom in eqn.invars}
        has_data = any(id(var) in read and arguments.is_data(var.aval) for var in (*jaxpr.invars, *jaxpr.constvars))
        is_step = trains or (has_data and any(map(equations.is_weighty, every)))
        return cls(
            call.traced.jaxpr, jaxpr, every, trains, is_step or (origin.by_keras and origin.name in _KERAS_STEPS)
        )

    @functools.cached_property
    def inner_shardings(self) -> list[Any]:
        return [sharding for sharding, _ in dispatch.get_intermediate_shardings(self.jaxpr)]


@dataclass
class Plan:
    """A step on certain devices, with arrays of certain shapes on each."""

    info: StepInfo
    batch: Batch
    carried: dict[int, int]
    model: Hashable
    uses: labels.Uses
    runs: bool | None = None
    """None until the step is prepared."""


def describe(call: Invocation, trace: Trace, origin: Origin, cores: int) -> Plan:
    """Return the plan for a step that is not yet lowered."""
    carried = arguments.carried(call)
    if origin.by_keras and origin.name in _KERAS_STEPS:
        batch = arguments.last_argument(call, stacked=origin.name == "multi_step_scan")
    else:
        batch = arguments.find_batch(call, set(carried.values()) if trace.trains else set(), origin.mapped)
    rest = tuple(arguments.signature(aval) for at, aval in enumerate(call.avals) if at not in batch.positions)
    inputs = call.own(trace.jaxpr.invars)
    uses = labels.Uses.of(trace.jaxpr, {inputs[at]: at for at in batch.positions})
    keras = calls.current() if origin.by_keras else None
    name, feed = (keras.step_name, feeds.of(keras)) if keras else (origin.name, None)
    info = StepInfo(name, frames.stack(), batch.inputs(call), cores, trace.trains, feed, "JAX")
    # Only a training step tells its weights from a part of the batch that was not recognised as one.
    model = id(keras.model) if keras else tuple(rest if trace.trains else (dtype for _, dtype in rest))
    return Plan(info, batch, carried, model, uses)


def prepare(call: Invocation, trace: Trace, plan: Plan, placement: Any) -> None:
    """Send a step to the compiler unless one like it went before, and decide whether to run it here."""
    plan.runs = False
    info, used = plan.info, sorted(device.id for device in placement.device_set)
    on_tpu = all(map(devices.is_core, placement.device_set))
    split = any(local != aval.shape for local, aval in zip(call.local_shapes, call.avals, strict=True))
    spread = split or any(each.kind in _SPREADS for each in trace.equations) or _splits_results(call)
    channel.emit_once(Placed(info, tuple(used) if on_tpu else (), spread))
    if on_tpu:
        for each in trace.equations:
            if each.kind in _CALLBACKS:
                channel.emit_once(CalledBack(info, each.operation()))
        for seen in replicas.observe(call, trace.jaxpr, trace.equations, info, plan.batch, list(plan.carried.values())):
            channel.emit_once(seen)
        if not _compile(call, trace, plan):
            channel.gap("numerics", f"{info.name} was not run, since it cannot be compiled", "skipped")
            return
    if any(
        each.kind in ("pallas_call", "ffi_call") and not each.eqn.params.get("interpret") for each in trace.equations
    ):
        channel.gap("numerics", f"{info.name} has a kernel that this CPU cannot run, so NaN would go unseen", "skipped")
        return
    pairs = zip(call.local_shapes, call.avals, strict=True)
    held = sum(math.prod(local) * aval.dtype.itemsize for local, aval in pairs) * len(used)
    plan.runs = cost.may_run(info, equations.cost(trace.equations, held), 1 if spread else len(used))


def _splits_results(call: Invocation) -> bool:
    return any(each is not None and not each.is_fully_replicated for each in call.out_shardings)


def _compile(call: Invocation, trace: Trace, plan: Plan) -> bool:
    info, bounds = plan.info, tuple(each.shape for each in plan.info.inputs)
    earlier = _lowered.setdefault((info.name, info.stack, info.cores, plan.model), [])
    # Fewer rows give the compiler nothing new to refuse.
    if any(_has_fewer_rows(bounds, known) for known in earlier):
        return True
    if not variety.is_worth_compiling(info, bounds, plan.model):
        return True
    try:
        program = lowering.lower(call.traced)
    except lowering.Refusal as refusal:
        message = str(refusal)
        channel.emit_once(Refused(info, bounds, message, _culprit(trace, message)))
        return False
    earlier.append(bounds)
    rows = plan.batch.rows(call)
    per_core = rows // info.cores if rows and not rows % info.cores else None
    number = resizing.register(_resizer(call, plan.batch, info.cores))
    largest = _largest(call, trace, plan.batch)
    operations = (*equations.distinctive(trace.equations), *program.operations)
    input_bytes = sum(math.prod(call.local_shapes[at]) * call.avals[at].dtype.itemsize for at in plan.batch.positions)
    channel.emit(Lowered(number, info, bounds, program.module, operations, largest, per_core, input_bytes))
    return True


def _has_fewer_rows(bounds: tuple[Shape, ...], known: tuple[Shape, ...]) -> bool:
    pairs = [(shape or (0,), other or (0,)) for shape, other in zip(bounds, known, strict=False)]
    return bool(pairs) and all((new[0] or 0) < (old[0] or 0) and new[1:] == old[1:] for new, old in pairs)


def _culprit(trace: Trace, message: str) -> Operation | None:
    kernels = (each for each in trace.equations if each.kind == "pallas_call")
    named = (each for each in trace.equations if f"'{each.kind}'" in message)
    weighty = (each for each in trace.equations if equations.is_weighty(each) and f" {each.kind}" in message.lower())
    found = next(kernels, None) if "Pallas" in message or "Mosaic" in message else None
    found = found or next(named, None) or next(weighty, None) or next(kernels, None)
    return found.operation() if found else None


def _largest(call: Invocation, trace: Trace, batch: Batch) -> tuple[Operation, ...]:
    """Return the largest results on one core. Only the compiler knows how they are split, so follow the inputs."""
    local = {aval.shape: shape for aval, shape in zip(call.avals, call.local_shapes, strict=True)}
    rows = share = 0
    if batch.positions and not batch.mapped:
        first = batch.positions[0]
        rows, share = call.avals[first].shape[batch.axis], call.local_shapes[first][batch.axis]

    def on_one_core(equation: Equation, aval: Any) -> tuple[int, ...]:
        shape = tuple(aval.shape)
        if equation.copies > 1 or shape in local:
            return shape if equation.copies > 1 else local[shape]
        axis = shape.index(rows) if rows in shape else 0 if rows and shape and not shape[0] % rows else None
        return shape if axis is None or not rows else (*shape[:axis], shape[axis] * share // rows, *shape[axis + 1 :])

    tensors = [
        (math.prod(shape) * aval.dtype.itemsize, shape, aval, each)
        for each in trace.equations
        if each.kind != "broadcast_in_dim" and (each.kind == "scan" or not equations.inner(each.eqn))
        for aval in each.results
        for shape in [on_one_core(each, aval)]
    ]
    tensors.sort(key=lambda entry: (-entry[0], not equations.is_weighty(entry[3])))
    found = (
        replace(each.operation(), info=TensorInfo(shape, aval.dtype.name), size_bytes=size)
        for size, shape, aval, each in tensors[:200]
        if size * 100 > tensors[0][0]
    )
    return cost.largest(each for each in found if each.location)


def _resizer(call: Invocation, batch: Batch, cores: int) -> Any:
    """Return what lowers the step for another batch size. It holds no arrays, and the meshes in force now."""
    function, mesh, legacy = call.function, meshes.get_concrete_mesh(), meshes.thread_resources.env.physical_mesh
    positions = {id(leaf): at for at, leaf in enumerate(call.leaves) if hasattr(leaf, "shape")}
    avals, shardings = call.avals, call.shardings
    template = jax.tree.map(
        lambda leaf: _Slot(positions[id(leaf)]) if id(leaf) in positions else leaf, (call.args, call.kwargs)
    )

    def lower(rows: int) -> Module:
        def abstract(leaf: Any) -> Any:
            if not isinstance(leaf, _Slot):
                return leaf
            aval, shape = avals[leaf.position], list(avals[leaf.position].shape)
            if leaf.position in batch.positions:
                shape[batch.axis] = rows if batch.mapped else rows * cores
            return jax.ShapeDtypeStruct(shape, aval.dtype, sharding=shardings[leaf.position], weak_type=aval.weak_type)

        with _meshes(mesh, legacy):
            args, kwargs = jax.tree.map(abstract, template)
            return lowering.lower(function.trace(*args, **kwargs)).module

    return lower


@dataclass(frozen=True)
class _Slot:
    position: int


@contextlib.contextmanager
def _meshes(mesh: Any, legacy: Any) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if not mesh.empty:
            stack.enter_context(jax.set_mesh(mesh))
        if not legacy.empty:
            stack.enter_context(legacy)
        yield
