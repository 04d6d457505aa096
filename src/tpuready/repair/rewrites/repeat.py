"""Data that runs out is repeated, or the loop asks for no more than there is."""

import libcst as cst

from tpuready.records.codes import Code, DataEnds, Facts
from tpuready.records.findings import Finding
from tpuready.repair.rewrite import Patch, Patches, rewrite
from tpuready.repair.source import feeding, flow
from tpuready.repair.source.code import SourceCode, Unfit, argument, first_of, last_name, need
from tpuready.repair.source.draft import Draft


@rewrite(Facts, Code.DATA_EXHAUSTED)
def patches(code: SourceCode, finding: Finding, facts: Facts) -> Patches:
    if isinstance(facts, DataEnds) and not facts.available:
        return
    taker, draft = need(feeding.consumer(code, finding)), Draft(code)
    data, trains = need(feeding.data(taker)), facts.trains if isinstance(facts, DataEnds) else True
    if not trains:
        _drop(draft, taker, "validation_steps" if last_name(taker) in flow.FITS else "steps")
        yield Patch(draft.done(), "let the evaluation run to the end of its data")
    elif feeding.is_dataset(code, data) or (facts.raised and last_name(taker) not in flow.FITS):
        if not _ends_by_count(code, taker):
            raise Unfit
        draft.extend(data, ".repeat()")
        yield Patch(
            draft.done(), "repeated the training data", "training goes on through the data again, for every step asked"
        )
    else:
        _drop(draft, taker, "steps_per_epoch")
        yield Patch(draft.done(), "removed `steps_per_epoch=`", "an epoch is one pass over the data")


def _drop(draft: Draft, call: cst.Call, keyword: str) -> None:
    draft.drop_item(first_of(each for each in call.args if last_name(each.keyword) == keyword), call.args)


def _ends_by_count(code: SourceCode, taker: cst.Call) -> bool:
    """Say whether the loop would still end if its data did not."""
    if last_name(taker) in flow.FITS:
        return argument(taker, None, "steps_per_epoch") is not None
    looped = any(getattr(code.parent(node), "iter", None) is node for node in flow.onwards(code, taker))
    return not looped and not flow.evaluates(code, taker)
