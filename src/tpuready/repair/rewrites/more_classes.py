"""Labels or ids that count from 1 get one more class or row. Their numbers, and so the predictions', stay."""

import libcst as cst

from tpuready.records.codes import Code, LabelRange
from tpuready.records.findings import Finding
from tpuready.repair.rewrite import Patch, Patches, rewrite
from tpuready.repair.source import flow, models, names
from tpuready.repair.source.code import SourceCode, Unfit, argument, last_name, receiver
from tpuready.repair.source.draft import Draft


@rewrite(LabelRange, Code.LABEL_OUT_OF_RANGE)
def patches(code: SourceCode, finding: Finding, facts: LabelRange) -> Patches:
    kind, high, limit = facts.kind, facts.high, facts.limit
    if facts.low < 0 or high != limit:
        return
    on_line = code.at(finding.location, cst.Call)
    wanted, layers = ("Dense", _heads(code, on_line)) if kind == "label" else ("Embedding", _used(code, on_line))
    sizes = [argument(layer, 0, "units", "input_dim") for layer in dict.fromkeys(layers) if last_name(layer) == wanted]
    sizes = [size for size in sizes if names.constant(code, size) in (limit, None)]
    if len(sizes) != 1 or (size := sizes[0]) is None or _serves_several_models(code, size):
        raise Unfit
    draft = Draft(code)
    if isinstance(size, cst.Integer):
        draft.replace(size, str(limit + 1))
    else:
        draft.extend(size, " + 1")
    changes = f"the {wanted} layer has {limit + 1} {'classes' if kind == 'label' else 'rows'} in place of {limit}"
    yield Patch(draft.done(), f"made room for the {kind} {high}", changes)


def _heads(code: SourceCode, on_line: list[cst.Call]) -> list[cst.Call]:
    """Return the last layers of the model that a line trains or compiles, or whose outputs it gives to a loss."""
    found: list[cst.Call] = []
    for call in on_line:
        owner = receiver(call)
        if owner and last_name(call) in (*flow.LOOPS, "compile"):
            found += models.last_layers(code, owner)
        else:
            found += [layer for given in call.args for layer in models.layers_behind(code, given.value)]
    return found


def _used(code: SourceCode, on_line: list[cst.Call]) -> list[cst.Call]:
    """Return the layers that a line makes or calls."""
    return [*on_line, *(each for call in on_line for each in names.makers(code, call.func))]


def _serves_several_models(code: SourceCode, node: cst.CSTNode) -> bool:
    """Say whether a layer stands in a function or class that the program calls from several places."""
    function = code.function(node)
    callers = names.callers(code, function) if function else []
    if len(callers) != 1 or code.function(callers[0]) is function:
        return bool(callers)
    return _serves_several_models(code, callers[0])
