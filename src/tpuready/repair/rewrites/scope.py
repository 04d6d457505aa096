"""Models, optimizers, metrics and `compile` move under the strategy's scope."""

import libcst as cst

from tpuready.records.codes import Code, Facts, OutsideScope
from tpuready.records.findings import Finding
from tpuready.records.trials import AsOriginal
from tpuready.repair import proofs
from tpuready.repair.comparison import Claim
from tpuready.repair.rewrite import Measured, Patch, Patches, Proof, rewrite
from tpuready.repair.source import building, flow, strategy, whole_batch
from tpuready.repair.source.code import SourceCode, need, receiver
from tpuready.repair.source.draft import Draft
from tpuready.repair.source.places import frames

_SUMMARY = "made it inside the strategy's scope"


@rewrite(Facts, Code.VARIABLE_OUTSIDE_SCOPE)
def patches(code: SourceCode, finding: Finding, facts: Facts) -> Patches:
    made = facts.variable.stack if isinstance(facts, OutsideScope) else ()
    callers = made[: made.index(finding.location)] if finding.location in made else ()
    users = filter(None, map(code.statement_at, frames(finding)))
    wanted = {word for statement in users for word in strategy.words(code, statement)}
    # Where a function cannot see the strategy, its caller may.
    for statement in filter(None, map(code.statement_at, (finding.location, *reversed(callers)))):
        if not code.function(statement) and (settings := code.enclosing(statement, cst.ClassDef)):
            statement = settings  # a class of settings, whose body runs where it is defined
        in_scope = any(map(strategy.is_scope, code.ancestors(statement)))
        if strategy.visible(code, statement) and not in_scope and not flow.trains(code, statement):
            scoped = building.scoped(code, building.whole(code, statement), wanted)
            is_spread = isinstance(facts, OutsideScope) and facts.trained_on_host
            yield _spread(code, finding, scoped, scoped) if is_spread else Patch(scoped, _SUMMARY)
            return


def _spread(code: SourceCode, finding: Finding, scoped: SourceCode, edited: SourceCode) -> Patch:
    """`fit` has trained this model on whole batches, so sharing them among the cores must change nothing."""
    lines = proofs.step_lines(code, finding)

    def revise(measured: Measured) -> Patch:
        if edited is not scoped or not measured.repaired:
            return _spread(code, finding, scoped, edited)
        draft, mixings = Draft(scoped), measured.repaired.mixings
        whole_batch.synchronize(draft, [each.location for each in mixings if each.layer and each.location])
        fits = scoped.calls_at(proofs.moved(code, scoped, lines))
        fit = next((call for call in fits if flow.is_fit(scoped, call)), None)
        if measured.repaired.shared_draws and fit and (name := strategy.visible(scoped, fit)):
            model = scoped.text(need(receiver(fit)))
            whole_batch.seed_each_core(draft, [model], scoped.text(name), scoped.statement(fit))
        return _spread(code, finding, scoped, draft.result())

    proof = Proof(code.program, AsOriginal(lines), proofs.moved(code, edited, lines), Claim(spreads=True), revise)
    return Patch(edited, _SUMMARY, proof=proof)
