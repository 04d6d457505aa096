"""Ragged and sparse tensors of the training data become dense ones."""

from tpuready.records.codes import BadInput, Code
from tpuready.records.findings import Finding
from tpuready.repair.rewrite import Patch, Patches, rewrite
from tpuready.repair.source import feeding, flow
from tpuready.repair.source.code import SourceCode, last_name, need
from tpuready.repair.source.draft import Draft


@rewrite(BadInput, Code.RAGGED_INPUT)
def patches(code: SourceCode, finding: Finding, facts: BadInput) -> Patches:
    leaves = facts.feed.leaves if facts.feed else ()
    consumer = feeding.consumer(code, finding)
    data, draft = need(feeding.data(consumer)), Draft(code)
    if last_name(consumer) in flow.EVALUATIONS or flow.evaluates(code, data):
        return

    def dense(at: int, name: str) -> str:
        if leaves[at].layout == "sparse":
            return f"{draft.name('tensorflow.sparse.to_dense', data)}({name})"
        return f"{name}.to_tensor()" if leaves[at].layout == "ragged" else name

    draft.extend(data, feeding.mapping(leaves, dense))
    changes = "the step gets zeros where a row had no value, and a mean or a loss counts them unless it masks them"
    yield Patch(draft.done(), "made the batches dense", changes)
