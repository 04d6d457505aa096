"""A plain `GradientTape` step goes through `strategy.run` inside a `tf.function`, on shared batches."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import libcst as cst

from tpuready.records.codes import Code, Facts
from tpuready.records.findings import Finding
from tpuready.records.location import Location
from tpuready.records.trials import MARK, ArgumentKind, AsOriginal, Start
from tpuready.repair import comparison
from tpuready.repair.comparison import Claim
from tpuready.repair.rewrite import Measured, Patch, Patches, Proof, rewrite
from tpuready.repair.rewrites import shared_batches
from tpuready.repair.source import (
    building,
    extraction,
    flow,
    loss_objects,
    models,
    names,
    passing_in,
    reductions,
    strategy,
    whole_batch,
)
from tpuready.repair.source.changing import Changes
from tpuready.repair.source.code import SourceCode, Unfit, argument, last_name, need, parameters
from tpuready.repair.source.draft import Draft
from tpuready.repair.source.moves import Moves
from tpuready.repair.source.places import frames

_SUMMARY = "ran the step on all cores, with the model in the strategy's scope"
_FAR = 1.9
"""Gradients that are so many times too large or small were scaled for the wrong kind of loss."""


@dataclass(frozen=True)
class _Plan:
    """The choices that measurements decide."""

    arguments: Mapping[str, ArgumentKind]
    results: reductions.Reductions
    averages: bool = False
    """The loss is an average over whatever rows the step is given."""
    whole_loss: bool = False
    """Every core gets the whole batch's loss, for a short batch or for a metric."""
    sums_first: bool = False
    takes_clipping: bool = False
    """The step clips in place of the optimizer."""
    seeds_each_core: bool = False
    batch_norms: frozenset[Location] = frozenset()


@rewrite(Facts, Code.STEP_OUTSIDE_STRATEGY)
def patches(code: SourceCode, finding: Finding, facts: Facts) -> Patches:
    found = frames(finding)
    if any(code.statement(run) is code.statement_at(place) for run in strategy.runs(code) for place in found):
        return
    for place in found:
        if region := extraction.inline_step(code, need(code.statement_at(place))):
            code, place = extraction.extracted(code, region)
        if call := _step_call(code, place):
            step = _step_of(code, call)
            passing = code if _is_in_graph(code, step) else passing_in.with_values_passed(code, step, call)
            place = Moves(code, passing).record(place)
            loop = _Loop(passing, place)
            yield loop.patch(_Plan(dict.fromkeys(loop.varying, "rows"), reductions.UNMEASURED))
            return


def _step_call(code: SourceCode, place: Location) -> cst.Call | None:
    """Return the call on a line whose function takes gradients and applies them, once."""
    for call in code.at(place, cst.Call):
        for function in names.functions(code, call.func):
            parts = list(names.reach(code, function))
            if any(strategy.is_tape(code, part) for part in parts) and any(map(flow.is_update, parts)):
                return call
    return None


def _step_of(code: SourceCode, call: cst.Call) -> cst.FunctionDef:
    step = names.functions(code, call.func)[0]
    if not isinstance(step, cst.FunctionDef) or not strategy.can_be_traced(code, step):
        raise Unfit
    if step.params.kwonly_params or step.params.star_kwarg or isinstance(step.params.star_arg, cst.Param):
        raise Unfit
    return step


def _is_in_graph(code: SourceCode, step: cst.FunctionDef) -> bool:
    """Say whether the original runs a step in a graph, and so keeps the first of its Python values too."""
    graphs = (each for each in code.all(cst.FunctionDef) if strategy.is_graph(each))
    return any(step in set(names.reach(code, each)) for each in graphs)


def _with_plain_means(code: SourceCode, place: Location) -> tuple[SourceCode, Location]:
    """Let the step's loss objects give on a core what they gave for the batch: the average over their rows."""
    calls = names.calls_reached(code, need(_step_call(code, place)))
    draft = Draft(code)
    try:
        loss_objects.average_by_hand(draft, loss_objects.averaging(code, calls), over_all_cores=False)
        plain = draft.result()
    except Unfit:
        return code, place
    return plain, Moves(code, plain).record(place)


def _scoped(code: SourceCode, place: Location) -> tuple[SourceCode, Location]:
    """Put everything that the step uses under the scope."""
    while True:
        reached = list(names.reach(code, need(_step_call(code, place))))
        used = (part for part in reached if isinstance(part, cst.Name) and code.is_variable(part))
        outside = [each for name in used if (each := building.maker_of(code, name)) and each not in reached]
        if not outside:
            return code, place
        scoped = building.scoped(code, outside[0], {name for each in outside for name in strategy.bound(code, each)})
        code, place = scoped, Moves(code, scoped).record(place)


class _Loop:
    """The call of a step, in the program whose models are under the scope."""

    def __init__(self, unscoped: SourceCode, place: Location) -> None:
        self._code, scoped_place = _scoped(*_with_plain_means(unscoped, place))
        code = self._code
        self._call = call = need(_step_call(code, scoped_place))
        self._step = _step_of(code, call)
        self._strategy = code.text(need(strategy.visible(code, call)))
        given = {each: argument(call, at, each.name.value) for at, each in enumerate(parameters(self._step))}
        self._starred = [each.value for each in call.args if each.star]
        self.varying = {each.name.value: value for each, value in given.items() if self._may_vary(each, value)}
        """The arguments that may be tensors or numbers, by their parameters."""
        if not self.varying:
            raise Unfit
        changes, self._is_graph = Changes(code, self._step, call), _is_in_graph(code, self._step)
        self._frozen = () if self._is_graph else tuple(changes.frozen())
        changing = [name for name, value in self.varying.items() if value is None or changes.affect(value)]
        self._original, self._role = self._marked(unscoped, need(_step_call(unscoped, place)), changing)

    def _may_vary(self, parameter: cst.Param, value: cst.BaseExpression | None) -> bool:
        code = self._code
        if value is None:
            return bool(self._starred) and parameter.default is None
        return not models.is_built(code, value) and not names.functions(code, value)

    def _marked(self, code: SourceCode, call: cst.Call, changing: list[str]) -> tuple[SourceCode, AsOriginal]:
        """Return the original with a mark around its step, which tells a rehearsal what to compare."""
        draft = Draft(code)
        draft.wrap(call.func, f"{MARK}(", f", {list(self.varying)}, {changing})")
        return draft.done(), AsOriginal((), watches_python=not self._is_graph)

    def patch(self, plan: _Plan) -> Patch:
        wrapper = self._code.fresh(f"distributed_{self._step.name.value.lstrip('_')}")
        code = self._distributed(plan, wrapper)
        definition = next(each for each in code.all(cst.FunctionDef) if each.name.value == wrapper)
        claim = Claim(spreads=True, reductions={} if self._is_unread else plan.results)

        def revise(measured: Measured) -> Patch:
            for revised in self._revisions(plan, code, measured):
                with contextlib.suppress(Unfit):
                    return self.patch(revised)
            return self.patch(plan)

        proof = Proof(self._original.program, self._role, code.lines_of(definition), claim, revise, self._frozen)
        return Patch(code, _SUMMARY, risks=(Code.RECOMPILATION,), proof=proof)

    @property
    def _is_unread(self) -> bool:
        return isinstance(self._code.parent(self._call), cst.Expr)

    def _revisions(self, plan: _Plan, tried: SourceCode, measured: Measured) -> list[_Plan]:
        """Return the plans to try next, the best first."""
        original, repaired = measured.original, measured.repaired
        if repaired is None or measured.comparison is None:
            averages = comparison.averages_over_rows(original)
            first = _Plan(original.of(Start)[0].arguments, comparison.expected_reductions(original), averages)
            return [
                replace(first, whole_loss=averages and original.may_have_short_batch),
                first,
                replace(first, averages=False),
            ]
        if not repaired.effects or not measured.comparison.changes():
            return []
        back = Moves(tried, self._code)
        clips = [each for each in repaired.mixings if each.kind == "gradient"]
        layers = {back.record(each.location) for each in repaired.mixings if each.layer and each.location}
        mended = replace(
            plan,
            sums_first=plan.sums_first or bool(clips),
            takes_clipping=plan.takes_clipping or {each.in_optimizer for each in clips} == {True},
            seeds_each_core=plan.seeds_each_core or bool(repaired.shared_draws),
            batch_norms=plan.batch_norms | layers,
        )
        ratio = measured.comparison.gradient_ratio()
        if ratio > _FAR or ratio < 1 / _FAR:
            mended = replace(mended, averages=ratio > 1, whole_loss=False)
        if mended != plan:
            return [mended]
        measured_results = replace(plan, results=measured.comparison.reductions())
        if not plan.whole_loss and measured.comparison.has_other_metrics():
            return [replace(plan, whole_loss=True), measured_results]
        return [measured_results]

    def _distributed(self, plan: _Plan, wrapper: str) -> SourceCode:
        code, call, step, draft = self._code, self._call, self._step, Draft(self._code)
        rows = [name for name, kind in plan.arguments.items() if kind == "rows"]
        if not rows:
            raise Unfit
        helpers = [self._edit_step(draft, plan, rows[0]), self._wrapper(draft, plan, wrapper)]
        batch = [*filter(None, (self.varying[name] for name in rows)), *self._starred]
        helpers.append(self._share(draft, batch))
        for name in (name for name, kind in plan.arguments.items() if kind == "number"):
            constant, dtype = (draft.name(f"tensorflow.{each}", call) for each in ("constant", "float32"))
            draft.wrap(need(self.varying[name]), f"{constant}(", f", {dtype})")
        gap = "\n" * _blank_lines_below(code, step)
        text = (gap + "\n").join(helper.rstrip("\n") for helper in helpers if helper)
        loops = flow.loops_around(code, call)
        anchor = code.statement(loops[-1] if loops else call)
        if isinstance(call.func, cst.Name) and strategy.visible(code, step) is not None:
            draft.after(step, gap + text)
        else:
            draft.before(anchor, text + "\n")
        if plan.seeds_each_core:
            whole_batch.seed_each_core(draft, self._models(), self._strategy, anchor)
        whole_batch.synchronize(draft, plan.batch_norms)
        draft.replace(call.func, wrapper)
        return draft.done()

    def _models(self) -> list[str]:
        """Return the models that the step uses, as its caller would name them."""
        code = self._code
        used = (part for part in names.reach(code, self._call) if isinstance(part, cst.Name) and code.is_variable(part))
        built = (name for name in used if not flow.is_target(code, name) and models.is_built(code, name))
        names_for_caller = (name for name in built if passing_in.means_the_same(code, name, self._call))
        return [name.value for name in names_for_caller if not _only_keeps_state(code, name)]

    def _edit_step(self, draft: Draft, plan: _Plan, rows: str) -> str:
        """Make the update that of the whole batch, and return a helper's definition if that takes one."""
        code, helper, whole = self._code, "", None
        taken = names.calls_reached(code, self._step)
        gradients = [each for each in taken if last_name(each) == "gradient" and whole_batch.updates_of(code, each)]
        edited = filter(None, map(code.function, gradients))
        if any(len(names.references(code, function)) > 1 for function in (self._step, *edited)):
            raise Unfit  # its other callers would get one core's share of the update
        if plan.whole_loss and plan.averages:
            if not all(code.function(each) is self._step for each in gradients):
                raise Unfit
            name = code.fresh("mean_over_cores")
            helper = whole_batch.MEAN_OVER_CORES.format(name=name, tf=draft.name("tensorflow", self._step))
            whole = f"{name}(", f", {rows})"
        elif plan.whole_loss:
            whole = whole_batch.all_reduce(draft, self._step), ")"
        for gradient in gradients:
            if plan.averages or whole:
                whole_batch.divide_for_gradient(draft, gradient, whole)
            if plan.sums_first:
                whole_batch.sum_gradients_first(draft, gradient, plan.takes_clipping)
        return helper

    def _wrapper(self, draft: Draft, plan: _Plan, wrapper: str) -> str:
        code, callee = self._code, self._code.text(self._call.func)
        every = [each.name.value for each in parameters(self._step)]
        passed = [name for name in every if plan.arguments.get(name, "fixed") != "fixed"]
        # A TPU takes only tensors as arguments, so anything else reaches the step through a closure.
        function = callee if passed == every else f"lambda {', '.join(passed)}: {callee}({', '.join(every)})"
        run = f"{self._strategy}.run({function}, args=({', '.join(passed)}{',' * (len(passed) == 1)}))"
        if self._is_unread or not plan.results:
            body = run
        elif () in plan.results:
            body = "return " + reductions.combined(draft, plan.results, self._strategy, run, self._call)
        else:
            body = f"results = {run}\nreturn "
            body += reductions.combined(draft, plan.results, self._strategy, "results", self._call)
        signature = ", ".join(
            each.name.value + (f"={code.text(each.default)}" if each.default else "") for each in parameters(self._step)
        )
        decorator = draft.name("tensorflow.function", self._step)
        return f"@{decorator}\ndef {wrapper}({signature}):\n\t" + body.replace("\n", "\n\t")

    def _share(self, draft: Draft, batch: Sequence[cst.BaseExpression]) -> str:
        """Have the call's batch shared among the cores, and return a helper's definition if that takes one."""
        code, call = self._code, self._call
        loops = [loop for loop in flow.loops_around(code, call) if isinstance(loop, cst.For)]
        for loop in loops:
            if (data := shared_batches.dataset_in(code, loop.iter)) and _only_feeds(code, loop, batch):
                shared_batches.distribute(draft, data)
                return ""
        if any(
            last_name(each) == "experimental_distribute_dataset"
            for loop in loops
            for each in names.chain(code, loop.iter)
        ):
            return ""
        helper = code.fresh("shared_among_cores")
        for each in batch:
            draft.wrap(each, f"{helper}(", ")")
        whole = f"{draft.name('tensorflow.data.Dataset', call)}.from_tensors(batch)"
        return f"def {helper}(batch):\n\treturn next(iter({self._strategy}.experimental_distribute_dataset({whole})))"


def _only_keeps_state(code: SourceCode, name: cst.Name) -> bool:
    kinds = ("keras.optimizers.", "keras.metrics.", "tensorflow.Variable")
    return all(names.api(code, each).startswith(kinds) for each in names.origins(code, name))


def _blank_lines_below(code: SourceCode, step: cst.FunctionDef) -> int:
    below = code.lines[code.rows(step).stop :]
    return 2 if not code.margin(step) and not code.program.is_notebook and not "".join(below[:2]).strip() else 1


def _only_feeds(code: SourceCode, loop: cst.For, batch: Sequence[cst.BaseExpression]) -> bool:
    """Say whether a loop's elements go to the step as they are, and nowhere else."""
    target: cst.BaseExpression = loop.target
    if last_name(loop.iter) == "enumerate" and isinstance(target, cst.Tuple):
        target = target.elements[-1].value
    read = {use for name in code.variables(target) for use in flow.readers(code, name)}
    return read == set(batch)
