"""A `keras_to_tpu_model` program becomes one that builds its model in a TPUStrategy's scope."""

import libcst as cst

from tpuready.records.codes import Code, RemovedName
from tpuready.records.findings import Finding
from tpuready.repair.rewrite import Patch, Patches, rewrite
from tpuready.repair.source import building, flow, names, strategy
from tpuready.repair.source.code import SourceCode, Statement, argument, last_name, need, receiver, sole
from tpuready.repair.source.draft import Draft
from tpuready.repair.source.moves import Moves

_CONVERTERS = ("keras_to_tpu_model", "tpu_model")


@rewrite(RemovedName, Code.REMOVED_API)
def patches(code: SourceCode, finding: Finding, facts: RemovedName) -> Patches:
    conversions = [call for call in names.calls(code, *_CONVERTERS) if ".contrib." in names.dotted(code, call)]
    if ".contrib." not in facts.name:
        return
    for call in conversions:
        unused = _only_for(code, call)
        if code.statement_at(finding.location) in (code.statement(call), *unused):
            yield Patch(_converted(code, call, unused), "built the model in a TPUStrategy's scope")


def _converted(code: SourceCode, call: cst.Call, unused: list[Statement]) -> SourceCode:
    model, statement, draft = need(argument(call, 0, "model")), code.statement(call), Draft(code)
    seed = need(building.maker_of(code, model)) if isinstance(model, cst.Name) else statement
    assignment = sole(statement)
    if (
        isinstance(assignment, cst.Assign)
        and assignment.value is call
        and assignment.targets[0].target.deep_equals(model)
    ):
        draft.remove(statement)
    else:
        draft.replace(call, code.text(model, parentheses=True))
    for each in unused:
        draft.remove(each)
    for copy in names.calls(code, "sync_to_cpu"):
        draft.replace(copy, code.text(need(receiver(copy))))
    plain = draft.done()
    seed = need(plain.statement_at(Moves(code, plain).place(code.location(seed))))
    return building.scoped(plain, seed) if strategy.visible(plain, seed) else building.with_new_strategy(plain, seed)


def _only_for(code: SourceCode, call: cst.Call) -> list[Statement]:
    """Return the assignments and imports that serve nothing but the conversion."""
    model = argument(call, 0, "model")
    dropped: list[cst.CSTNode] = [call.func, *(each.value for each in call.args if each.value is not model)]
    found: list[Statement] = []
    for node in dropped:
        for binding in (each for name in code.variables(node) for each in names.bindings(code, name)):
            statement = code.statement(binding)
            if statement in found or not isinstance(sole(statement), cst.Assign | cst.Import | cst.ImportFrom):
                continue
            if isinstance(binding, cst.Name):
                idle = all(any(code.holds(each, use) for each in dropped) for use in flow.readers(code, binding))
            else:
                idle = "contrib" in code.plain(binding) and _is_unread(code, statement, dropped)
            if idle and len(strategy.bound(code, statement)) == 1 and last_name(binding) != last_name(model):
                found.append(statement)
                dropped.append(statement)
    return found


def _is_unread(code: SourceCode, statement: Statement, dropped: list[cst.CSTNode]) -> bool:
    uses = (use for word in strategy.bound(code, statement) for use in code.by_name[word] if code.is_variable(use))
    return all(any(code.holds(each, use) for each in (statement, *dropped)) for use in uses)
