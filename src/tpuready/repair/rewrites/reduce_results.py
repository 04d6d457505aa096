"""What `strategy.run` returns is combined over the cores before the program reads it."""

import libcst as cst

from tpuready.records.codes import Code, Facts
from tpuready.records.findings import Finding
from tpuready.records.trials import AsOriginal
from tpuready.repair.comparison import Claim, expected_reductions
from tpuready.repair.rewrite import Measured, Patch, Patches, Proof, rewrite
from tpuready.repair.source import flow, reductions, strategy
from tpuready.repair.source.code import SourceCode, Unfit, last_name, need, receiver, sole
from tpuready.repair.source.draft import Draft
from tpuready.repair.source.places import places

_COMBINERS = ("reduce", "gather", "experimental_local_results", "unwrap", "run")


@rewrite(Facts, Code.PER_REPLICA_VALUE)
def patches(code: SourceCode, finding: Finding, facts: Facts) -> Patches:
    statements = list(filter(None, map(code.statement_at, places(finding))))
    for run in strategy.runs(code):
        if any(code.statement(node) in statements for node in flow.onwards(code, run)[1:] or [run]):
            yield _patch(code, run, _unmeasured(code, run))


def _unmeasured(code: SourceCode, run: cst.Call) -> reductions.Reductions:
    parts = getattr(_target(code, run), "elements", None)
    return {(at,): "mean" for at in range(len(parts))} if parts else reductions.UNMEASURED


def _target(code: SourceCode, run: cst.Call) -> cst.BaseExpression | None:
    line = sole(code.statement(run))
    return line.targets[0].target if isinstance(line, cst.Assign) and line.value is run else None


def _patch(code: SourceCode, run: cst.Call, chosen: reductions.Reductions) -> Patch:
    reduced, written = _reduced(code, run, chosen)

    def revise(measured: Measured) -> Patch:
        found = measured.comparison.reductions() if measured.comparison else expected_reductions(measured.original)
        return _patch(code, run, found or chosen)

    same_run = strategy.runs(reduced)[strategy.runs(code).index(run)]
    role, claim = AsOriginal(code.lines_of(run), on_one_core=True), Claim(weights=False, reductions=written)
    proof = Proof(code.program, role, reduced.lines_of(same_run), claim, revise)
    return Patch(reduced, "combined the cores' results", proof=proof)


def _reduced(
    code: SourceCode, run: cst.Call, chosen: reductions.Reductions
) -> tuple[SourceCode, reductions.Reductions]:
    """Return the program with the results combined, and the reductions that the program had not made itself."""
    draft, name, statement = Draft(code), code.text(need(receiver(run))), code.statement(run)
    target = _target(code, run)
    if isinstance(target, cst.Tuple) and () not in chosen:
        needed = []
        for at, element in enumerate(target.elements):
            if isinstance(part := element.value, cst.Name) and _needs_it(code, *flow.readers(code, part)):
                needed.append(at)
                text = reductions.combined(draft, reductions.below(chosen, at), name, part.value, run)
                draft.after(statement, f"{part.value} = {text}")
        chosen = {path: reduction for path, reduction in chosen.items() if path[0] in needed}
    elif not _needs_it(code, run):
        raise Unfit
    elif isinstance(target, cst.Name):
        draft.after(statement, f"{target.value} = {reductions.combined(draft, chosen, name, target.value, run)}")
    elif around := reductions.combiner(draft, chosen, name, run):
        draft.wrap(run, *around)
    elif sole(statement) and not code.enclosing(run, cst.Lambda) and not code.all(cst.CompFor, statement):
        results = code.fresh("per_core")
        draft.before(statement, f"{results} = {code.text(run)}", taken_from=code.rows(run))
        text = reductions.combined(draft, chosen, name, results, run)
        draft.replace(run, draft.laid_out(text, code.margin(statement)).strip())
    return draft.done(), chosen


def _needs_it(code: SourceCode, *uses: cst.CSTNode) -> bool:
    """Say whether a value is read, and never as one with parts: a second sum would multiply it by the cores."""
    for node in (each for use in uses for each in flow.onwards(code, use)):
        parent = code.parent(node)
        if isinstance(parent, cst.Arg) and last_name(code.parent(parent)) in _COMBINERS:
            return False
        is_called = getattr(code.parent(parent), "func", None) is parent  # as a dictionary's values are
        if isinstance(parent, cst.Attribute) and parent.attr.value == "values" and not is_called:
            return False
    return bool(uses)
