"""A global batch size inside the step becomes the number of rows that the core has."""

import libcst as cst

from tpuready.records.codes import Code, Facts, GlobalBatch
from tpuready.records.findings import Finding
from tpuready.repair import proofs
from tpuready.repair.rewrite import Patch, Patches, rewrite
from tpuready.repair.source import feeding, flow, models, names, strategy
from tpuready.repair.source.code import SourceCode, argument, last_name, parameters, sole
from tpuready.repair.source.draft import Draft
from tpuready.repair.source.places import places

_SIZED_BY = {
    **dict.fromkeys(("normal", "uniform", "truncated_normal", "random_normal", "random_uniform"), 0),
    **dict.fromkeys(("stateless_normal", "stateless_uniform", "zeros", "ones", "fill", "full", "eye", "range"), 0),
    **dict.fromkeys(("arange", "randint", "gamma"), 0),
    **dict.fromkeys(("reshape", "tile", "broadcast_to", "one_hot", "repeat"), 1),
}
_SUMMARY = "took the number of rows from the core's own batch"


@rewrite(Facts, Code.SHAPE_MISMATCH, Code.PARTIAL_BATCH, rank=1)
def patches(code: SourceCode, finding: Finding, facts: Facts) -> Patches:
    total = facts.global_rows if isinstance(facts, GlobalBatch) else None
    feed = facts.step.feed if facts.step else None
    if finding.code == Code.PARTIAL_BATCH and feed and feed.batch_size:
        total = feed.batch_size // code.cores  # a full batch's rows on one core
    if not total:
        return
    statements = filter(None, map(code.statement_at, places(finding)))
    functions = dict.fromkeys(filter(None, map(code.function, statements)))
    batching = feeding.batching(code, finding)
    named = set(names.origins(code, size)) if batching and (size := feeding.size(batching)) else set()
    parts = dict.fromkeys(part for function in functions for part in names.reach(code, function))
    sizes = [size for call in parts if isinstance(call, cst.Call) for size in _sizes(code, call, total, named)]
    sizes = [size for size in sizes if code.function(size) and not _runs_outside_step(code, size)]
    for from_tensor in (True, False) if finding.code == Code.SHAPE_MISMATCH else (True,):
        draft = Draft(code)
        batches = {size: _batch_before(code, size) for size in sizes}
        if not sizes or (from_tensor and not any(batches.values())):
            continue
        for size, batch in batches.items():
            if batch and from_tensor:
                draft.replace(size, f"{_shape_of(draft, size)}({batch})[0]")
            else:
                draft.extend(size, f" // {strategy.replicas(draft, size)}")
        edited = draft.done()
        # In a full batch, a core's own rows are the number that stood there.
        proof = proofs.as_on_one_core(code, edited, finding) if finding.code == Code.SHAPE_MISMATCH else None
        yield Patch(edited, _SUMMARY if from_tensor else "divided the batch size by the number of cores", proof=proof)


def _shape_of(draft: Draft, at: cst.CSTNode) -> str:
    call = draft.code.enclosing(at, cst.Call)
    uses_ops = names.api(draft.code, call).startswith(("keras.ops", "keras.random"))
    return draft.name(
        "keras.ops.shape" if uses_ops and names.dotted(draft.code, call).startswith("keras") else "tensorflow.shape", at
    )


def _sizes(code: SourceCode, call: cst.Call, total: int, named: set[cst.CSTNode]) -> list[cst.BaseExpression]:
    """Return the expressions in a call that ask for `total` rows."""
    if last_name(call) not in _SIZED_BY or not names.api(code, call).startswith(("tensorflow.", "keras.")):
        return []
    shape = argument(call, _SIZED_BY[last_name(call)], "shape", "multiples", "dims", "depth")
    if shape is not None and len(ends := names.origins(code, shape)) == 1 and isinstance(ends[0], cst.Tuple | cst.List):
        shape = ends[0].elements[0].value if ends[0].elements else None
    if shape is None:
        return []
    is_product = isinstance(shape, cst.BinaryOperation) and isinstance(shape.operator, cst.Multiply)
    factors = [shape.left, shape.right] if is_product and isinstance(shape, cst.BinaryOperation) else []
    for each in (shape, *factors):
        value = names.constant(code, each)
        if value == total or (value is None and set(names.origins(code, each)) & named):
            return [each]
    return []


def _runs_outside_step(code: SourceCode, node: cst.CSTNode) -> bool:
    """Say whether a node belongs to the loop around the step, or to the making of a layer."""
    function = code.function(node)
    if function is None or function.name.value in ("__init__", "build"):
        return True
    own = (call for call in code.all(cst.Call, function) if code.function(call) is function)
    return any(call in strategy.runs(code) or last_name(call) in (*flow.FITS, "batch") for call in own)


def _batch_before(code: SourceCode, node: cst.CSTNode) -> str | None:
    """Spell a tensor with one row an example that the node's function has by then."""
    function = code.function(node)
    for parameter in parameters(function) if function else ():
        uses = flow.readers(code, parameter)
        if not uses or parameter.default or any(models.is_built(code, use) for use in uses[:1]):
            continue
        if names.constant(code, uses[0]) is not None or any(
            getattr(code.parent(use), "func", None) is use for use in uses
        ):
            continue
        parent = code.parent(uses[0])
        if isinstance(parent, cst.Assign) and isinstance(group := parent.targets[0].target, cst.Tuple):
            if sole(code.statement(parent)) and code.order(parent) < code.order(node):
                return code.text(group.elements[0].value)
        elif isinstance(parent, cst.Subscript) and parent.value is uses[0] and len(parent.slice) == 1:
            return code.text(parent if isinstance(parent.slice[0].slice, cst.Index) else uses[0])
        else:
            return parameter.name.value
    return None
