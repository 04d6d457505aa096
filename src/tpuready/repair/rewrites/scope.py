"""Models, optimizers, metrics and `compile` move under the strategy's scope."""

import libcst as cst

from tpuready.records.findings import Finding
from tpuready.repair.patch import Patch, Patches, fact, frames
from tpuready.repair.source import building, flow, strategy
from tpuready.repair.source.code import Code


def patches(code: Code, finding: Finding) -> Patches:
    made = list(fact(finding, "unscoped", "stack") or ())
    callers = made[: made.index(finding.location)] if finding.location in made else []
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
