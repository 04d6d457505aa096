"""The batch gets a size that the cores can share equally, or that fits their memory."""

import libcst as cst

from tpuready.records.codes import Code, Facts, TooLarge, UnevenBatch
from tpuready.records.findings import Finding
from tpuready.repair.rewrite import Patch, Patches, rewrite
from tpuready.repair.source import feeding, flow, names, strategy
from tpuready.repair.source.code import SourceCode, Unfit, argument, last_name, need
from tpuready.repair.source.draft import Draft


@rewrite(Facts, Code.OUT_OF_MEMORY, Code.NEAR_MEMORY_LIMIT, Code.BATCH_NOT_DIVISIBLE, Code.EMPTY_REPLICA_BATCH, rank=1)
def patches(code: SourceCode, finding: Finding, facts: Facts) -> Patches:
    cores = facts.step.cores if facts.step else code.cores
    if isinstance(facts, TooLarge) and facts.rows and facts.rows_that_fit:
        old, new = facts.rows * cores, facts.rows_that_fit * cores
    elif isinstance(facts, UnevenBatch) and facts.every_step:
        old = sum(facts.shares)
        new = -(-old // cores) * cores
    else:
        return
    batching, draft = need(feeding.batching(code, finding)), Draft(code)
    size = feeding.size(batching)
    trains = facts.step and facts.step.trains
    if not trains and argument(batching, 1, "drop_remainder") and last_name(batching) == "batch":
        raise Unfit  # another size would drop other examples of the evaluation data
    if size is None and last_name(batching) not in feeding.BATCHING:
        draft.set_argument(batching, None, "batch_size", str(new))
    else:
        literal, value = _literal(code, need(size), old, new, cores)
        _refuse_if_it_drops_evaluation(code, literal, batching)
        draft.replace(literal, str(value))
        for copy in _copies(code, old):
            if copy is not literal:
                draft.replace(copy, str(new))
    changes = f"a step takes {new} examples in place of {old}, at the same learning rate"
    yield Patch(draft.done(), f"made the global batch {new}", changes, (Code.DATA_EXHAUSTED, Code.LOSS_SCALING))


def _literal(code: SourceCode, size: cst.CSTNode, old: int, new: int, cores: int) -> tuple[cst.Integer, int]:
    """Return the number in the text that sets the batch size, and what it must become."""
    for origin in names.origins(code, size):
        if isinstance(origin, cst.Integer) and origin.evaluated_value == old:
            return origin, new
        if isinstance(origin, cst.BinaryOperation) and isinstance(origin.operator, cst.Multiply):
            for factor, other in ((origin.left, origin.right), (origin.right, origin.left)):
                is_per_core = names.constant(code, other) == cores and names.constant(code, factor) == old / cores
                if is_per_core and not strategy.is_cores(code, factor):
                    return _literal(code, factor, old // cores, new // cores, 1)
    raise Unfit


def _refuse_if_it_drops_evaluation(code: SourceCode, literal: cst.Integer, batching: cst.Call) -> None:
    sized = flow.onwards(code, literal)
    for call in names.calls(code, *feeding.BATCHING):
        drops = last_name(argument(call, 1, "drop_remainder")) == "True"
        if drops and call is not batching and feeding.size(call) in sized and flow.evaluates(code, call):
            raise Unfit


def _copies(code: SourceCode, old: int) -> list[cst.Integer]:
    """Return the places where the step repeats the size as a bare number, to average its loss."""
    found = []
    for number in (each for each in code.all(cst.Integer) if each.evaluated_value == old):
        parent, function = code.parent(number), code.function(number)
        if isinstance(parent, cst.Arg) and last_name(parent.keyword) == "global_batch_size":
            found.append(number)
        elif isinstance(parent, cst.BinaryOperation) and isinstance(parent.operator, cst.Divide) and function:
            found += [number] if parent.right is number and last_name(parent.left) == "reduce_sum" else []
    return found
