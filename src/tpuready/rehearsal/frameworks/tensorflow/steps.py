"""A traced step at run time: lowered for each new size, and executed where that is cheap."""

import functools
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.util import nest

from tpuready.records.compiling import Module
from tpuready.records.observations import (
    Lowered,
    MovedToHost,
    NonFinite,
    Refused,
    Split,
    StepInfo,
    UnscopedWritten,
    Unsharded,
)
from tpuready.rehearsal import channel, cost, loops, resizing, variety
from tpuready.rehearsal.frameworks.keras import calls
from tpuready.rehearsal.frameworks.tensorflow import feeds, hlo, lowering, numerics, scaling, variables
from tpuready.rehearsal.frameworks.tensorflow.execution import Cores
from tpuready.rehearsal.frameworks.tensorflow.recipe import Recipe
from tpuready.rehearsal.frameworks.tensorflow.tracing import Trace
from tpuready.rehearsal.patching import contained

Shapes = tuple[tuple[int, ...], ...]
PerCore = Sequence[Sequence[Any]]
_MOST_LOWERINGS = 4


@dataclass(frozen=True)
class _Plan:
    runs: bool
    program: hlo.Program | None = None


class Step:
    """One call of `strategy.run` in a graph. Inputs leave out the core's number."""

    def __init__(self, info: StepInfo, recipe: Recipe, trace: Trace, by_keras: bool) -> None:
        self._info = info
        self._recipe = recipe
        self._trace = trace
        self._by_keras = by_keras
        self._lowering = lowering.Lowering(trace, recipe.soft_placement)
        self._plans: dict[Shapes, _Plan] = {}
        self._compiled: list[Shapes] = []
        self._splits: set[tuple[int, ...]] = set()
        self._runs = variety.Runs()
        self._outputs: dict[tuple[Shapes, ...], PerCore] = {}
        self._measured = False

    def __call__(self, inputs: PerCore, captures: PerCore) -> PerCore:
        """Return each core's outputs: real ones where the step is run, else earlier ones or zeros."""
        self._follow_keras()
        shapes = tuple(tuple(tuple(tensor.shape) for tensor in core) for core in inputs)
        rows = self._recipe.rows(shapes)
        bounds = self._recipe.bounds(shapes)
        plan = _Plan(runs=False)
        with contained():
            loops.stepped(novel=variety.count(self._info, bounds, self._trace_key, self._recipe.outer_graph))
            self._report_split(rows)
            plan = self._plan(bounds, rows, captures[0])
            valid = numerics.check_labels(self._info, self._labelled, [[None, *core] for core in inputs])
            if plan.runs and valid:
                if self._runs.is_due(inputs) or shapes not in self._outputs:
                    self._execute(inputs, captures, shapes, rows)
                if shapes in self._outputs:
                    return self._outputs[shapes]
            else:
                numerics.health.report(NonFinite(self._info, rows, self._non_finite_input(inputs)))
            if plan.runs:
                channel.gap("numerics", f"{self._info.name} could not be run on some batches", "skipped")
        return [self._zeros(plan, rows[core] if rows else 1) for core in range(len(inputs))]

    def _follow_keras(self) -> None:
        """Keras keeps a trace for later calls, which have other lines and other data."""
        call, info = calls.current(), self._info
        if self._by_keras and call and call.stack != info.stack[: len(call.stack)]:
            self._info = replace(info, stack=call.stack, feed=feeds.feeding(info.inputs))
            self._splits.clear()

    @functools.cached_property
    def _trace_key(self) -> frozenset[int]:
        return frozenset(self._trace.copies)

    @functools.cached_property
    def _cores(self) -> Cores:
        return Cores(self._trace)

    @functools.cached_property
    def _labelled(self) -> list[tuple[int, Any]]:
        return [(at, op) for at, op in numerics.labelled_inputs(self._trace) if at <= len(self._info.inputs)]

    @functools.cached_property
    def _written(self) -> dict[int, variables.Known]:
        return variables.written(self._trace)

    def _report_split(self, rows: tuple[int, ...]) -> None:
        if rows:
            channel.emit_once(Split(self._info, rows, repeats=rows in self._splits))
            self._splits.add(rows)
        elif (
            self._info.trains and self._info.cores > 1 and any(len(each.shape or ()) > 1 for each in self._info.inputs)
        ):
            channel.emit_once(Unsharded(self._info))

    def _plan(self, bounds: Shapes, rows: tuple[int, ...], captures: Sequence[Any]) -> _Plan:
        if bounds not in self._plans:
            plans = list(self._plans.values())
            shorter = any(_within(bounds, known, batch_only=True) for known in self._compiled)
            if plans and (plans[0].program is None or (len(plans) >= _MOST_LOWERINGS and not shorter)):
                covered = any(_within(bounds, known) and plan.runs for known, plan in self._plans.items())
                return _Plan(covered, plans[-1].program)
            self._plans[bounds] = _Plan(runs=False)  # stays if the lowering itself fails
            self._plans[bounds] = self._lower(bounds, rows, captures, shorter)
        return self._plans[bounds]

    def _lower(self, bounds: Shapes, rows: tuple[int, ...], captures: Sequence[Any], shorter: bool) -> _Plan:
        info = self._info
        for variable in self._written.values():
            if variable.unscoped and variable.unscoped.stack and info.cores > 1:
                channel.emit_once(UnscopedWritten(info, variable.unscoped))
        try:
            program = self._recipe.lower(self._lowering, bounds, captures)
        except lowering.Refusal as refusal:
            message = str(refusal)
            channel.emit_once(Refused(info, bounds, message, numerics.failing_operation(message, self._trace), shorter))
            channel.gap("numerics", f"{info.name} was not run, since it cannot be compiled", "skipped")
            return _Plan(runs=False)
        for operation in self._lowering.moved:
            channel.emit_once(MovedToHost(operation, info.stack))
        # A bound on the batch that is only smaller gives the compiler nothing new to refuse.
        if not shorter and variety.is_worth_compiling(info, bounds, self._trace_key):
            self._compiled.append(bounds)
            number = resizing.register(functools.partial(self._resized, bounds, captures))
            module, most = Module(program.code, "hlo", info.cores), max(rows, default=None)
            size = self._recipe.input_bytes(bounds)
            channel.emit(Lowered(number, info, bounds, module, program.operations, program.largest, most, size))
        return _Plan(cost.may_run(info, program.cost, info.cores), program)

    def _resized(self, bounds: Shapes, captures: Sequence[Any], rows: int) -> Module:
        trace, captures = self._recipe.retrace(self._trace, captures, rows, self._info.cores)
        again = lowering.Lowering(trace, self._recipe.soft_placement)
        program = self._recipe.lower(again, self._recipe.with_rows(bounds, rows), captures)
        return Module(program.code, "hlo", self._info.cores)

    def _execute(self, inputs: PerCore, captures: PerCore, shapes: tuple[Shapes, ...], rows: tuple[int, ...]) -> None:
        info = self._info
        finite_before = self._finite_variables(captures[:1])
        started = time.monotonic()
        try:
            outputs = self._cores.run([[tf.constant(at), *core, *captures[at]] for at, core in enumerate(inputs)])
        except tf.errors.OpError as error:
            numerics.report_failure(info, rows, error, self._trace)
            return
        finally:
            self._runs.add(time.monotonic() - started)
        self._outputs[shapes] = outputs
        numerics.report_watched(info, self._cores)
        # Keras shows the first core's logs and predictions of all, so NaN in an empty core's logs harms nobody.
        shown = outputs[:1] if self._by_keras and info.name != "predict_step" else outputs
        named = (pair for core in shown for pair in zip(self._output_names, core, strict=True))
        spoiled = finite_before - self._finite_variables(captures) if finite_before else set()
        found = NonFinite(
            info,
            rows,
            self._non_finite_input(inputs),
            numerics.first_non_finite(named, infinity_too=False),
            self._written[min(spoiled, key=lambda at: (not self._written[at].trainable, at))].name if spoiled else None,
        )
        numerics.health.report(found)
        if info.trains and info.cores > 1 and len(set(rows)) == 1 and rows[0] and not self._measured:
            self._measured = True
            sample = scaling.Sample(info, self._recipe, self._trace, inputs[0], captures[0], rows[0])
            channel.at_end.append(sample.measure)

    def _finite_variables(self, captures: PerCore) -> set[int]:
        if numerics.health.spoiled:
            return set()
        return {
            at
            for at, variable in self._written.items()
            if variable.dtype.is_floating
            # The cores hold equal weights, but each has metrics and statistics of its own.
            for copies in [captures[:1] if variable.trainable else captures]
            if not numerics.first_non_finite(("found", variables.read(core[at], variable)) for core in copies)
        }

    @functools.cached_property
    def _output_names(self) -> list[str]:
        paths = nest.flatten_with_tuple_paths(self._trace.outputs, expand_composites=True)
        names = ("/".join(map(str, path)) for path, value in paths if value is not None and not _is_op(value))
        return [name if name and not name.isdigit() else f"result {name}".strip() for name in names]

    def _non_finite_input(self, inputs: PerCore) -> str | None:
        return numerics.first_non_finite((f"input {at}", each) for core in inputs for at, each in enumerate(core, 1))

    def _zeros(self, plan: _Plan, rows: int) -> list[Any]:
        lowered = plan.program.output_shapes if plan.program else []
        zeros = []
        for at, output in enumerate(self._trace.graph.outputs):
            bound = lowered[at] if at < len(lowered) else ()
            shape = list(bound) if output.shape.rank is None else output.shape.as_list()
            bound = bound if len(bound) == len(shape) else (1,) * len(shape)
            sizes = [size if size is not None else bound[axis] if axis else rows for axis, size in enumerate(shape)]
            zeros.append(tf.zeros(sizes, output.dtype))
        return zeros


def _is_op(value: Any) -> bool:
    return isinstance(value, tf.Operation)


def _within(bounds: Shapes, known: Shapes, batch_only: bool = False) -> bool:
    return all(
        np.all(np.less_equal(shape, other)) and (not batch_only or shape[1:] == other[1:])
        for shape, other in zip(bounds, known, strict=True)
    )
