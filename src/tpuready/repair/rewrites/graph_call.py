"""`strategy.run` gets the `tf.function` that a TPU needs."""

from dataclasses import replace

import libcst as cst

from tpuready.records.codes import Code, Facts
from tpuready.records.findings import Finding
from tpuready.repair import proofs
from tpuready.repair.comparison import Claim
from tpuready.repair.rewrite import Patch, Patches, Proof, rewrite
from tpuready.repair.source import flow, names, strategy
from tpuready.repair.source.changing import Changes
from tpuready.repair.source.code import SourceCode, argument, last_name, sole
from tpuready.repair.source.draft import Draft
from tpuready.repair.source.places import places


@rewrite(Facts, Code.RUN_OUTSIDE_FUNCTION)
def patches(code: SourceCode, finding: Finding, facts: Facts) -> Patches:
    yield from _not_eager(code, finding)
    runs = strategy.runs(code)
    for run in [call for call in code.calls_at(places(finding)) if call in runs][:1]:
        caller = code.function(run)
        if caller and not flow.loops_around(code, run) and _only_steps(code, caller):
            yield from _decorated(code, finding, [caller], run)
        yield from _decorated(code, finding, strategy.steps(code, run), run)


def _only_steps(code: SourceCode, function: cst.FunctionDef) -> bool:
    """Say whether a function leaves making models and data sets to its caller."""
    return not names.calls(code, "scope", "iter", "experimental_distribute_dataset", within=function)


def _decorated(code: SourceCode, finding: Finding, functions: list[names.Function], run: cst.Call) -> Patches:
    draft = Draft(code)
    plain = [each for each in functions if isinstance(each, cst.FunctionDef) and not strategy.is_graph(each)]
    if plain and all(strategy.can_be_traced(code, each) for each in plain):
        for function in plain:
            row = code.rows(function.name).start
            draft.insert(row, f"{code.margin(function)}@{draft.name('tensorflow.function', function)}\n")
        edited, frozen = draft.done(), (value for each in plain for value in Changes(code, each, run).frozen())
        proof = replace(_as_when_eager(code, edited, finding), frozen=tuple(frozen))
        yield Patch(edited, f"made `{plain[0].name.value}` a tf.function", risks=(Code.RECOMPILATION,), proof=proof)


def _as_when_eager(code: SourceCode, edited: SourceCode, finding: Finding) -> Proof:
    """No operation of the step is edited, so it can differ only by what the graph takes from Python."""
    proof = proofs.as_on_one_core(code, edited, finding)
    return replace(proof, role=replace(proof.role, watches_python=True), claim=Claim(weights=False))


def _not_eager(code: SourceCode, finding: Finding) -> Patches:
    draft = Draft(code)
    flags = [
        (call, each)
        for call in names.calls(code, "compile")
        for each in call.args
        if last_name(each.keyword) == "run_eagerly" and last_name(each.value) != "False"
    ]
    switches = names.calls(code, "run_functions_eagerly", "experimental_run_functions_eagerly")
    switches = [call for call in switches if last_name(argument(call, 0)) != "False" and sole(code.statement(call))]
    for call, flag in flags:
        draft.drop_item(flag, call.args)
    for call in switches:
        draft.remove(code.statement(call))
    if flags or switches:
        edited = draft.done()
        yield Patch(edited, "turned eager execution off", proof=_as_when_eager(code, edited, finding))
