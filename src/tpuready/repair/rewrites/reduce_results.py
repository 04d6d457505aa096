"""What `strategy.run` returns is combined over the cores before the program reads it."""

import libcst as cst

from tpuready.records.codes import Code, Facts
from tpuready.records.findings import Finding
from tpuready.repair.rewrite import Patch, Patches, rewrite
from tpuready.repair.source import flow, per_core, strategy
from tpuready.repair.source.code import SourceCode, Unfit, last_name, need, receiver, sole
from tpuready.repair.source.draft import Draft
from tpuready.repair.source.places import places

_COMBINERS = ("reduce", "gather", "experimental_local_results", "unwrap", "run")


@rewrite(Facts, Code.PER_REPLICA_VALUE)
def patches(code: SourceCode, finding: Finding, facts: Facts) -> Patches:
    statements = list(filter(None, map(code.statement_at, places(finding))))
    for run in strategy.runs(code):
        if any(code.statement(node) in statements for node in flow.onwards(code, run)[1:] or [run]):
            kinds = per_core.result_layout(code, strategy.steps(code, run))
            if kinds is not None:
                yield Patch(_reduced(code, run, kinds), "combined the cores' results")


def _reduced(code: SourceCode, run: cst.Call, kinds: per_core.Layout) -> SourceCode:
    draft, name, statement = Draft(code), code.text(need(receiver(run))), code.statement(run)
    line = sole(statement)
    target = line.targets[0].target if isinstance(line, cst.Assign) and line.value is run else None
    if isinstance(target, cst.Tuple) and isinstance(kinds, list) and len(target.elements) == len(kinds):
        for element, kind in zip(target.elements, kinds, strict=True):
            if isinstance(part := element.value, cst.Name) and _needs_it(code, *flow.readers(code, part)):
                draft.after(statement, f"{part.value} = {per_core.combined(draft, kind, name, part.value, run)}")
    elif not _needs_it(code, run):
        raise Unfit
    elif isinstance(target, cst.Name):
        draft.after(statement, f"{target.value} = {per_core.combined(draft, kinds, name, target.value, run)}")
    elif around := per_core.combiner(draft, kinds, name, run):
        draft.wrap(run, *around)
    elif line and not code.enclosing(run, cst.Lambda) and not code.all(cst.CompFor, statement):
        results = code.fresh("per_core")
        draft.before(statement, f"{results} = {code.text(run)}")
        text = per_core.combined(draft, kinds, name, results, run)
        draft.replace(run, draft.laid_out(text, code.margin(statement)).strip())
    return draft.done()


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
