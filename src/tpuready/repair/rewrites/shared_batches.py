"""A step that got the same batch on every core gets a distributed data set."""

import libcst as cst

from tpuready.records.codes import Code, Facts
from tpuready.records.findings import Finding
from tpuready.repair.rewrite import Patch, Patches, rewrite
from tpuready.repair.source import feeding, flow, names, strategy
from tpuready.repair.source.code import SourceCode, argument, last_name, need
from tpuready.repair.source.draft import Draft
from tpuready.repair.source.places import frames


@rewrite(Facts, Code.STEP_OUTSIDE_STRATEGY, rank=1)
def patches(code: SourceCode, finding: Finding, facts: Facts) -> Patches:
    if not facts.step:
        return
    for statement in filter(None, map(code.statement_at, frames(finding))):
        loops = [loop.iter for loop in flow.loops_around(code, statement) if isinstance(loop, cst.For)]
        iterators = [
            call for name in code.variables(statement) for call in names.chain(code, name) if last_name(call) == "iter"
        ]
        if data := next(filter(None, (dataset_in(code, each) for each in (*loops, *iterators))), None):
            draft = Draft(code)
            distribute(draft, data)
            changes = "the cores share each batch, where each had all of it"
            yield Patch(draft.done(), "distributed the data set", changes)
            return


def dataset_in(code: SourceCode, iterable: cst.BaseExpression) -> cst.BaseExpression | None:
    """Return the tf.data data set that a loop runs through, if it is not distributed yet."""
    node: cst.BaseExpression | None = iterable
    while isinstance(node, cst.Call) and last_name(node) in ("enumerate", "tqdm", "iter"):
        node = argument(node, 0)
    chain = {last_name(call) for call in names.chain(code, node)}
    is_plain = not chain & {"experimental_distribute_dataset", "as_numpy_iterator", "iter"}
    return node if is_plain and feeding.is_dataset(code, node) else None


def distribute(draft: Draft, data: cst.BaseExpression) -> None:
    name = draft.code.text(need(strategy.visible(draft.code, data)))
    draft.wrap(data, f"{name}.experimental_distribute_dataset(", ")")
