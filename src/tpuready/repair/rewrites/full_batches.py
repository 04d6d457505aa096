"""Training gets no short last batch. Evaluation and prediction keep every example."""

import libcst as cst

from tpuready.records.codes import Code, Facts, UnevenBatch, VaryingBatch
from tpuready.records.findings import Finding
from tpuready.repair.rewrite import Patch, Patches, rewrite
from tpuready.repair.rewrites import image_generator
from tpuready.repair.source import feeding, flow, names
from tpuready.repair.source.code import SourceCode, Unfit, argument, last_name, need, receiver
from tpuready.repair.source.draft import Draft

_DROPS = "each epoch leaves out the training examples that do not fill a batch"
_RISKS = (Code.DATA_EXHAUSTED,)


@rewrite(Facts, Code.DYNAMIC_SHAPE, Code.BATCH_NOT_DIVISIBLE, Code.EMPTY_REPLICA_BATCH, Code.PARTIAL_BATCH, rank=2)
def patches(code: SourceCode, finding: Finding, facts: Facts) -> Patches:
    step = facts.step
    is_short_batch = isinstance(facts, VaryingBatch) or (step is not None and step.trains)
    every_step = isinstance(facts, UnevenBatch) and facts.every_step
    taker = feeding.consumer(code, finding)
    if not is_short_batch or every_step or last_name(taker) in flow.EVALUATIONS:
        return
    batching, draft = need(feeding.batching(code, finding)), Draft(code)
    if last_name(batching) in feeding.FLOWS:
        _fill(draft, batching)
        changes = "the last batch of each epoch is filled up with examples from its start, which needs tpuready"
        yield Patch(draft.done(), f"filled the last batch, with `{image_generator.DROP_IN}`", changes)
    elif last_name(batching) == "fit":
        _trim(draft, batching)
        changes = f"up to {code.cores - 1} training examples at the end of the arrays are never used"
        yield Patch(draft.done(), "cut the arrays to a multiple of the number of cores", changes, _RISKS)
    elif last_name(batching) in feeding.BATCHING and not flow.evaluates(code, batching):
        draft.set_argument(batching, 1 if last_name(batching) == "batch" else 3, "drop_remainder", "True")
        yield Patch(draft.done(), "batched with drop_remainder=True", _DROPS, _RISKS)
    else:
        data, size = need(feeding.data(taker)), step.feed.batch_size if step and step.feed else None
        if not size or (last_name(taker) not in flow.FITS and flow.evaluates(code, need(taker))):
            raise Unfit
        draft.extend(data, f".rebatch({_spelled(code, feeding.size(batching), size, data)}, drop_remainder=True)")
        yield Patch(draft.done(), "gave training, and nothing else, full batches only", _DROPS, _RISKS)


def _spelled(code: SourceCode, given: cst.BaseExpression | None, size: int, at: cst.CSTNode) -> str:
    """Use the program's name for the batch size, if one holds at the other place."""
    aliases = [given] if given else []
    for each in aliases:
        if isinstance(each, cst.Name) and names.bindings(code, each) == names.definitions(code, each.value, at):
            return each.value
        aliases += [value for value in names.values(code, each)[:1] if value not in aliases]
    return str(size)


def _fill(draft: Draft, call: cst.Call) -> None:
    code = draft.code
    made = names.makers(code, need(receiver(call)))
    if not made or flow.evaluates(code, call):
        raise Unfit
    for generator in made:
        if not names.dotted(code, generator).endswith(image_generator.NAME):
            raise Unfit
        image_generator.swap(draft, generator.func)
    draft.set_argument(call, None, "last_batch", code.quoted("fill"))


def _trim(draft: Draft, fit: cst.Call) -> None:
    code = draft.code
    arrays = [
        each for each in (argument(fit, 0, "x"), argument(fit, 1, "y"), argument(fit, None, "sample_weight")) if each
    ]
    sources = (origin for each in arrays for origin in names.origins(code, each))
    if any(isinstance(each, cst.List | cst.Tuple | cst.Dict) for each in sources):
        raise Unfit
    # With a split, a shorter array would move examples out of the validation data.
    if argument(fit, None, "validation_split") or not all(
        isinstance(each, cst.Name | cst.Attribute) for each in arrays
    ):
        raise Unfit
    count = code.fresh("usable")
    draft.before(code.statement(fit), f"{count} = len({code.text(arrays[0])}) // {code.cores} * {code.cores}")
    for each in arrays:
        draft.extend(each, f"[:{count}]")
