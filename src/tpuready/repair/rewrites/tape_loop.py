"""A plain `GradientTape` step goes through `strategy.run` inside a `tf.function`, on shared batches."""

from collections.abc import Sequence

import libcst as cst

from tpuready.records.codes import Code, Facts
from tpuready.records.findings import Finding
from tpuready.records.location import Location
from tpuready.repair.rewrite import Patch, Patches, rewrite
from tpuready.repair.rewrites import loss_scale, shared_batches
from tpuready.repair.source import building, extraction, flow, models, names, per_core, strategy
from tpuready.repair.source.code import SourceCode, Statement, Unfit, argument, last_name, need, parameters
from tpuready.repair.source.draft import Draft
from tpuready.repair.source.moves import Moves
from tpuready.repair.source.places import frames


@rewrite(Facts, Code.STEP_OUTSIDE_STRATEGY)
def patches(code: SourceCode, finding: Finding, facts: Facts) -> Patches:
    found = frames(finding)
    if any(code.statement(run) is code.statement_at(place) for run in strategy.runs(code) for place in found):
        return
    for place in found:
        if region := extraction.inline_step(code, need(code.statement_at(place))):
            code, place = extraction.extracted(code, region)
        if _step_call(code, place):
            code, place = _scoped(code, place)
            summary = "ran the step on all cores, with the model in the strategy's scope"
            yield Patch(
                _distributed(code, need(_step_call(code, place))),
                summary,
                risks=(Code.LOSS_SCALING, Code.RECOMPILATION),
            )
            return


def _step_call(code: SourceCode, place: Location) -> cst.Call | None:
    """Return the call on a line whose function takes gradients and applies them, once."""
    for call in code.at(place, cst.Call):
        for function in names.functions(code, call.func):
            parts = list(names.reach(code, function))
            if any(strategy.is_tape(code, part) for part in parts) and any(map(flow.is_update, parts)):
                return call
    return None


def _scoped(code: SourceCode, place: Location) -> tuple[SourceCode, Location]:
    """Put everything that the step uses under the scope."""
    while True:
        call = need(_step_call(code, place))
        used = (part for part in names.reach(code, call) if isinstance(part, cst.Name) and code.is_variable(part))
        makers = (building.maker_of(code, name) for name in used)
        outside = [each for each in makers if each and not _is_in_step(code, call, each)]
        if not outside:
            return code, place
        scoped = building.scoped(code, outside[0], {name for each in outside for name in strategy.bound(code, each)})
        code, place = scoped, Moves(code.program, scoped.program).record(place)


def _is_in_step(code: SourceCode, call: cst.Call, statement: Statement) -> bool:
    return statement in set(names.reach(code, call))


def _distributed(code: SourceCode, call: cst.Call) -> SourceCode:
    step, draft = names.functions(code, call.func)[0], Draft(code)
    name = code.text(need(strategy.visible(code, call)))
    if not isinstance(step, cst.FunctionDef) or not strategy.can_be_traced(code, step):
        raise Unfit
    if step.params.kwonly_params or step.params.star_kwarg or isinstance(step.params.star_arg, cst.Param):
        raise Unfit
    given = {each: argument(call, at, each.name.value) for at, each in enumerate(parameters(step))}
    starred = [each.value for each in call.args if each.star]
    batch = {each.name.value: value for each, value in given.items() if _is_batch(code, each, value, bool(starred))}
    if not batch:
        raise Unfit
    for gradient in _mean_gradients(code, step):
        loss_scale.divide_for_gradient(draft, gradient)
    wrapper = code.fresh(f"distributed_{step.name.value.lstrip('_')}")
    text = _wrapper(draft, step, code.text(call.func), wrapper, list(batch), name, call)
    loops = flow.loops_around(code, call)
    anchor = code.statement(loops[-1] if loops else call)
    beside_step = isinstance(call.func, cst.Name) and strategy.visible(code, step) is not None
    shared = _share(draft, call, [*filter(None, batch.values()), *starred], name)
    gap = "\n" * _blank_lines_below(code, step)
    text = (gap + "\n").join(filter(None, (text, shared)))
    if beside_step:
        draft.after(step, gap + text)
    else:
        draft.before(anchor, text + "\n")
    draft.replace(call.func, wrapper)
    return draft.done()


def _blank_lines_below(code: SourceCode, step: cst.FunctionDef) -> int:
    below = code.lines[code.rows(step).stop :]
    return 2 if not code.margin(step) and not code.program.is_notebook and not "".join(below[:2]).strip() else 1


def _is_batch(code: SourceCode, parameter: cst.Param, value: cst.BaseExpression | None, starred: bool) -> bool:
    if value is None:
        return starred and parameter.default is None
    if names.constant(code, value) is not None or models.is_built(code, value) or names.functions(code, value):
        return False
    made = names.origins(code, value)
    return not any(
        last_name(each) in ("True", "False", "None") or "keras.losses" in names.api(code, each) for each in made
    )


def _mean_gradients(code: SourceCode, step: cst.FunctionDef) -> list[cst.Call]:
    """Return the gradients of losses that are averaged over whatever rows the step is given."""
    found = [part for part in names.reach(code, step) if isinstance(part, cst.Call) and last_name(part) == "gradient"]
    of_weights = [call for call in found if any(map(flow.is_update, flow.onwards(code, call)))]
    return [call for call in of_weights if call.args and per_core.kind(code, call.args[0].value) == "mean"]


def _wrapper(
    draft: Draft, step: cst.FunctionDef, callee: str, wrapper: str, batch: list[str], name: str, at: cst.CSTNode
) -> str:
    code, every = draft.code, [each.name.value for each in parameters(step)]
    # A TPU takes only tensors as arguments, so anything else reaches the step through a closure.
    function = callee if batch == every else f"lambda {', '.join(batch)}: {callee}({', '.join(every)})"
    run = f"{name}.run({function}, args=({', '.join(batch)}{',' * (len(batch) == 1)}))"
    kinds = None if isinstance(code.parent(at), cst.Expr) else per_core.result_layout(code, [step])
    if kinds is None:
        body = run
    elif isinstance(kinds, str):
        body = "return " + per_core.combined(draft, kinds, name, run, at)
    else:
        body = f"results = {run}\nreturn {per_core.combined(draft, kinds, name, 'results', at)}"
    signature = ", ".join(
        each.name.value + (f"={code.text(each.default)}" if each.default else "") for each in parameters(step)
    )
    return f"@{draft.name('tensorflow.function', step)}\ndef {wrapper}({signature}):\n\t" + body.replace("\n", "\n\t")


def _share(draft: Draft, call: cst.Call, batch: Sequence[cst.BaseExpression], name: str) -> str:
    """Have the call's batch shared among the cores, and return a helper's definition if that takes one."""
    code = draft.code
    for loop in flow.loops_around(code, call):
        data = shared_batches.dataset_in(code, loop.iter) if isinstance(loop, cst.For) else None
        if data and isinstance(loop, cst.For) and _only_feeds(code, loop, batch):
            shared_batches.distribute(draft, data)
            return ""
    if any(
        "experimental_distribute_dataset" in code.plain(loop.iter)
        for loop in code.all(cst.For)
        if code.holds(loop, call)
    ):
        return ""
    helper = code.fresh("shared_among_cores")
    for each in batch:
        draft.wrap(each, f"{helper}(", ")")
    whole = f"{draft.name('tensorflow.data.Dataset', call)}.from_tensors(batch)"
    return f"def {helper}(batch):\n\treturn next(iter({name}.experimental_distribute_dataset({whole})))"


def _only_feeds(code: SourceCode, loop: cst.For, batch: Sequence[cst.BaseExpression]) -> bool:
    """Say whether a loop's elements go to the step as they are, and nowhere else."""
    target: cst.BaseExpression = loop.target
    if last_name(loop.iter) == "enumerate" and isinstance(target, cst.Tuple):
        target = target.elements[-1].value
    read = {use for name in code.variables(target) for use in flow.readers(code, name)}
    return read == set(batch)
