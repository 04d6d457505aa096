"""Ragged and sparse tensors of the training data become dense ones."""

from collections.abc import Sequence

from tpuready.records.findings import Finding
from tpuready.records.observations import Leaf
from tpuready.repair.patch import Patch, Patches, fact
from tpuready.repair.source import feeding, flow
from tpuready.repair.source.code import Code, last_name, need
from tpuready.repair.source.draft import Draft


def patches(code: Code, finding: Finding) -> Patches:
    leaves: Sequence[Leaf] = fact(finding, "feed", "leaves") or ()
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
