"""The policy for every step: count it, describe it, lower it, run or skip it, and watch its numbers."""

import time
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from tpuready.records.compiling import Module, Resize, Resized
from tpuready.records.gaps import GapCode
from tpuready.records.observations import Lowered, NonFinite, Refused, Stages, StepInfo
from tpuready.records.tensors import Stage
from tpuready.rehearsal import budgets, tensors
from tpuready.rehearsal.budgets import Allowance
from tpuready.rehearsal.loops import Loops
from tpuready.rehearsal.sampling import BatchHistory
from tpuready.rehearsal.session import Part, Session
from tpuready.rehearsal.steps import cost, recompiles
from tpuready.rehearsal.steps.call import CannotLower, CannotRun, StepCall
from tpuready.rehearsal.steps.cost import Cost
from tpuready.rehearsal.steps.recompiles import Recompiles, Shapes

_MOST_RUNS_IN_A_ROW = 24


@dataclass
class _Computation:
    """What has been done with one computation, at all its sizes."""

    runs: Allowance
    entry: int
    """The entry into a graph during which it was last called."""
    batches: BatchHistory = field(default_factory=BatchHistory)
    compiled: list[Shapes] = field(default_factory=list)
    refused_traces: set[Hashable] = field(default_factory=set)


class Pipeline(Part):
    """Takes each call of a step from an adapter, and returns its results."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.before_call: list[Callable[[StepCall], None]] = []
        """Each is shown every call of a step, while its arguments are still whole."""
        self.after_call: list[Callable[[StepCall, Any], None]] = []
        """Each is shown the call again, with its results."""
        self._recompiles: dict[Hashable, Recompiles] = {}
        self._computations: dict[Hashable, _Computation] = {}
        self._costs: dict[Hashable, Cost | None] = {}
        """The cost of each variant, or None for one that is not run."""
        self._resizers: list[Callable[[int], Module]] = []
        self._entries = 0
        self._found_non_finite = False
        self._trusts_numbers = True
        session.hooks.program_ended.add(self._report_recompiles)

    def run(self, call: StepCall) -> Any:
        """Return a call's results: real ones where it is executed, and else placeholders."""
        for before in self.before_call:
            with self._session.contained():
                before(call)
        results = self._results(call)
        for after in self.after_call:
            with self._session.contained():
                after(call, results)
        return results

    def _results(self, call: StepCall) -> Any:
        try:
            bad_input = self._bad_input(call)
            is_due = self._is_due(call, bad_input)
        except Exception as error:
            results = call.recover()
            self._session.report_own_failure(error)
            return results
        if not is_due:
            return call.placeholder()
        try:
            return self._execute(call, bad_input)
        except CannotRun as reason:
            self._skipped(str(reason))
            return call.placeholder()

    def entered_graph(self) -> None:
        """Note that Python has called a graph that holds steps. Before that, it may have reset its metrics."""
        self._entries += 1

    def distrust_numbers(self) -> None:
        """Note that placeholders stand for state, which can make NaN where the real values would not."""
        self._trusts_numbers = False

    @property
    def trusts_numbers(self) -> bool:
        """No placeholder has stood for state so far."""
        return self._trusts_numbers

    def report_stages(self, step: StepInfo, feed: Iterable[Stage], layers: Iterable[Stage]) -> None:
        """Report the shapes on the way through a step, for `--shapes`."""
        path = (*feed, Stage("", "per-core batch", step.inputs), *layers)
        self._session.emit_once(Stages(tuple(replace(stage, step=step.name) for stage in path)))

    def resized(self, request: Resize) -> Resized:
        """Lower a step again for the parent. That fails for one with the batch size written into it."""
        try:
            return Resized(self._resizers[request.number](request.rows))
        except Exception:
            return Resized(None)

    def _is_due(self, call: StepCall, bad_input: str | None) -> bool:
        self._count(call)
        if call.variant not in self._costs:
            self._costs[call.variant] = None  # and so it stays if preparing fails
            self._costs[call.variant] = self._prepare(call)
        is_valid, can_run = call.check_batch(), self._costs[call.variant] is not None
        if can_run and is_valid:
            return self._is_worth_running(call) or not call.has_results()
        if call.hands_on_state:
            self.distrust_numbers()
        self._report_non_finite(NonFinite(call.info, call.rows, bad_input))
        if can_run:
            self._skipped(f"{call.info.name} could not be run on some batches")
        return False

    def _count(self, call: StepCall) -> None:
        loops = self._session.part(Loops)
        is_new = self._recompiles_of(call).count(call.shapes, call.trace, loops.feeding)
        loops.stepped(is_new, tensors.bytes_of(call.batch))

    def _prepare(self, call: StepCall) -> Cost | None:
        """Describe and lower a new variant, and return its cost if it is to be run."""
        for observation in call.describe():
            self._session.emit_once(observation)
        try:
            if call.on_tpu and not self._lower(call):
                raise CannotRun(f"{call.info.name} was not run, since it cannot be compiled")
            work = call.cost()
            if reason := cost.reason_not_to_run(call.info, work):
                raise CannotRun(f"{reason}, so NaN and a wrongly scaled update would go unseen")
        except CannotRun as obstacle:
            self._skipped(str(obstacle))
            return None
        return work

    def _lower(self, call: StepCall) -> bool:
        """Send a variant to the compiler unless one like it went before, and say whether it can be lowered."""
        computation = self._computation_of(call)
        if call.trace in computation.refused_traces and not computation.compiled:
            return False
        # Fewer rows give the compiler nothing new to refuse.
        is_shorter = any(recompiles.has_fewer_rows(call.shapes, known) for known in computation.compiled)
        is_wanted = not is_shorter and self._is_worth_compiling(call)
        if not is_wanted and not call.needs_lowering(is_shorter):
            return True
        try:
            lowering = call.lower()
        except CannotLower as refusal:
            computation.refused_traces.add(call.trace)
            self._session.emit_once(Refused(call.info, call.shapes, str(refusal), refusal.operation, is_shorter))
            return False
        if is_wanted:
            computation.compiled.append(call.shapes)
            self._resizers.append(lowering.with_rows)
            lowered = Lowered(
                len(self._resizers) - 1,
                call.info,
                call.shapes,
                lowering.module,
                lowering.operations,
                lowering.largest,
                lowering.rows,
                lowering.input_bytes,
            )
            self._session.emit(lowered)
        return True

    def _is_worth_compiling(self, call: StepCall) -> bool:
        if self._recompiles_of(call).is_worth_compiling(call.shapes):
            return True
        message = f"{call.info.name} was compiled for {recompiles.MOST_COMPILES} shapes, and then only for larger ones"
        self._session.gap(GapCode.CUT, message)
        return False

    def _is_worth_running(self, call: StepCall) -> bool:
        """After a step's first runs, its earlier results serve for every batch that is like the earlier ones."""
        computation = self._computation_of(call)
        is_wanted = computation.runs.items < _MOST_RUNS_IN_A_ROW or computation.entry != self._entries
        computation.entry = self._entries
        if computation.batches.add(call.batch) or (is_wanted and not computation.runs.is_spent()):
            return True
        message = "after its first runs, a step was run only on batches unlike the earlier ones"
        self._session.gap(GapCode.CUT, message, "cut")
        return False

    def _execute(self, call: StepCall, bad_input: str | None) -> Any:
        is_watched = self._trusts_numbers and not self._found_non_finite
        finite_before: set[int] = set()
        measure = None
        with self._session.contained():
            finite_before = call.finite_state() if is_watched else set()
            measure = call.measure() if self._trusts_numbers else None
        # The first run also compiles for the CPU, which says nothing of what another would cost.
        is_first, started = not call.has_results(), time.monotonic()
        results = call.execute()
        with self._session.contained():
            work = self._costs[call.variant]
            assert work
            self._computation_of(call).runs.spend(work.flops, 0 if is_first else time.monotonic() - started)
            output, variable = call.non_finite(results, finite_before) if is_watched else (None, None)
            self._report_non_finite(NonFinite(call.info, call.rows, bad_input, output, variable))
            if measure:
                measure(results)
        return results

    def _bad_input(self, call: StepCall) -> str | None:
        named = ((f"input {number}", array) for part in call.batch for number, array in enumerate(part, 1))
        return None if self._found_non_finite else tensors.first_non_finite(named)

    def _report_non_finite(self, found: NonFinite) -> None:
        """Only the first NaN or Inf that a step makes is reported, since all later ones repeat its cause."""
        if not self._found_non_finite and (found.input or found.output or found.variable):
            self._found_non_finite = bool(found.output or found.variable)
            self._session.emit_once(found)

    def _skipped(self, reason: str) -> None:
        self._session.gap(GapCode.NUMERICS, reason, "skipped")

    def _recompiles_of(self, call: StepCall) -> Recompiles:
        key = (call.info.name, call.info.stack, call.model)
        return self._recompiles.setdefault(key, Recompiles(call.info))

    def _computation_of(self, call: StepCall) -> _Computation:
        if call.computation not in self._computations:
            runs = Allowance(self._session, budgets.RUNS, f"running {call.info.name}")
            self._computations[call.computation] = _Computation(runs, self._entries)
        return self._computations[call.computation]

    def _report_recompiles(self) -> None:
        for counted in self._recompiles.values():
            for observation in counted.observations():
                self._session.emit(observation)
