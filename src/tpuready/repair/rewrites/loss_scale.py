"""An update that is too large or too small by the number of cores is scaled to what one core would do."""

import libcst as cst

from tpuready.records.codes import Code, WrongScale
from tpuready.records.findings import Finding
from tpuready.repair.rewrite import Patch, Patches, rewrite
from tpuready.repair.source import names, strategy, whole_batch
from tpuready.repair.source.code import SourceCode, Unfit, last_name
from tpuready.repair.source.draft import Draft


@rewrite(WrongScale, Code.LOSS_SCALING)
def patches(code: SourceCode, finding: Finding, facts: WrongScale) -> Patches:
    factor, statement = facts.factor, code.statement_at(finding.location)
    if statement is None or facts.clipped:
        return
    draft, applied = Draft(code), code.statement_at(facts.applied)
    gradients = _gradients_in(code, applied) if applied else []
    if factor < 1:
        losses = [statement, *(part for call in gradients for part in _derivation(code, call.args[0].value))]
        _drop_division(draft, losses)
    elif gradients:
        for call in gradients:
            whole_batch.divide_for_gradient(draft, call)
    else:
        _divide_result(draft, code.function(statement))
    size = f"{code.cores} times {'smaller' if factor > 1 else 'larger'}"
    yield Patch(draft.done(), "scaled the loss to the global batch", f"the gradients become {size}")


def _derivation(code: SourceCode, node: cst.CSTNode) -> list[cst.CSTNode]:
    """Return a node and the expressions that its value is made from."""
    found = [node]
    for each in found:
        steps = (value for part in code.walk(each) for value in names.values(code, part) if code.function(value))
        found += dict.fromkeys(value for value in steps if value not in found)
    return found


def _gradients_in(code: SourceCode, update: cst.CSTNode) -> list[cst.Call]:
    """Return the nearest calls of `tape.gradient` behind an update; those further back are part of the loss."""
    for part in _derivation(code, update):
        if found := names.calls(code, "gradient", within=part):
            return found
    return []


def _divide_result(draft: Draft, function: cst.FunctionDef | None) -> None:
    """Scale a loss function that Keras's own step calls."""
    code = draft.code
    uses = names.references(code, function) if function else []
    if not function or any(
        last_name(arg.keyword) == "metrics" for use in uses if (arg := code.enclosing(use, cst.Arg))
    ):
        raise Unfit
    for result in names.results(code, function):
        draft.extend(result, f" / {strategy.replicas(draft, result)}")


def _drop_division(draft: Draft, losses: list[cst.CSTNode]) -> None:
    code = draft.code
    for part in (node for loss in losses for node in code.walk(code.statement(loss))):
        divides = isinstance(getattr(part, "operator", None), cst.Divide | cst.DivideAssign)
        if divides and isinstance(part, cst.BinaryOperation) and strategy.is_cores(code, part.right):
            return draft.splice(code.span(part.left, parentheses=True)[1], code.span(part)[1], "")
        if divides and isinstance(part, cst.AugAssign) and strategy.is_cores(code, part.value):
            return draft.remove(code.statement(part))
    raise Unfit
