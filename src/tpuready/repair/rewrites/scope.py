"""Models, optimizers, metrics and `compile` move under the strategy's scope."""

import libcst as cst

from tpuready.records.codes import Code, Facts, OutsideScope
from tpuready.records.findings import Finding
from tpuready.repair.rewrite import Patch, Patches, rewrite
from tpuready.repair.source import building, flow, strategy
from tpuready.repair.source.code import SourceCode
from tpuready.repair.source.places import frames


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
            yield Patch(scoped, "made it inside the strategy's scope")
            return
