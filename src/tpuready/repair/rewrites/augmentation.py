"""Random augmentation at the head of a model moves into the training pipeline, which runs on the host."""

import itertools

import libcst as cst

from tpuready.records.codes import Code, Facts
from tpuready.records.findings import Finding
from tpuready.repair.rewrite import Patch, Patches, rewrite
from tpuready.repair.source import building, feeding, flow, names, strategy
from tpuready.repair.source.code import SourceCode, Unfit, argument, first_of, last_name, need, receiver
from tpuready.repair.source.draft import Draft

# These keep an image's size and do nothing outside training, so the model predicts as it did without them.
_KINDS = ("Rotation", "Zoom", "Translation", "Shear", "Flip", "Contrast", "Brightness")
_MOVABLE = tuple(f"Random{kind}" for kind in _KINDS)


@rewrite(Facts, Code.UNSUPPORTED_OP)
def patches(code: SourceCode, finding: Finding, facts: Facts) -> Patches:
    layer = first_of(code.calls_at([finding.location], *_MOVABLE))
    fits = [call for call in code.all(cst.Call) if flow.is_fit(code, call)]
    if len(fits) > 1:  # the program may train other models as well
        fits = [call for call in fits if _has_layer(code, need(receiver(call)), layer)]
    if len(fits) != 1 or not feeding.is_dataset(code, data := need(feeding.data(fits[0]))):
        raise Unfit
    draft, model = Draft(code), need(receiver(fits[0]))
    moved = _taken_out(draft, model)
    if layer not in (each for node in moved for each in _layers(code, node)):
        raise Unfit
    spelled = [code.text(each) for each in moved]
    if len(moved) > 1 or not isinstance(moved[0], cst.Name):
        made = f"{_sequential(draft, layer)}([{', '.join(spelled)}])" if len(moved) > 1 else spelled[0]
        draft.before(strategy.above_scopes(code, data), f"{code.fresh('augment')} = {made}")
        spelled = [code.fresh("augment")]
    ensure = draft.name("tensorflow.ensure_shape", data)
    draft.extend(data, f".map(lambda x, *rest: ({ensure}({spelled[0]}(x, training=True), x.shape), *rest))")
    changes = "the host augments the batches, and the layers are no longer saved with the model"
    yield Patch(draft.done(), "moved the random layers into the training pipeline", changes)


def _taken_out(draft: Draft, model: cst.CSTNode) -> list[cst.BaseExpression]:
    return _from_list(draft, model) or _from_adds(draft, model) or _from_calls(draft, model)


def _has_layer(code: SourceCode, model: cst.CSTNode, layer: cst.Call) -> bool:
    return any(layer in _layers(code, node) for node in _taken_out(Draft(code), model))


def _sequential(draft: Draft, layer: cst.Call) -> str:
    return draft.name(names.dotted(draft.code, layer).partition(".layers.")[0] + ".Sequential", layer)


def _layers(code: SourceCode, node: cst.CSTNode) -> list[cst.Call]:
    """Return the layers of a random layer or of a `Sequential` of them, and nothing for anything else."""
    made = names.origins(code, node)
    if len(made) != 1 or not isinstance(made[0], cst.Call) or argument(made[0], None, "input_shape"):
        return []
    if last_name(made[0]) in _MOVABLE:
        return [made[0]]
    stack = building.layer_list(code, node)
    parts = [_layers(code, each.value) for each in stack.elements] if stack else []
    return [layer for part in parts for layer in part] if all(parts) else []


def _is_head(code: SourceCode, node: cst.CSTNode) -> bool:
    return last_name(node) in building.INPUTS or bool(_layers(code, node))


def _from_list(draft: Draft, model: cst.CSTNode) -> list[cst.BaseExpression]:
    code, stack = draft.code, building.layer_list(draft.code, model)
    elements = stack.elements if stack else ()
    head = itertools.takewhile(lambda each: _is_head(code, each.value), elements)
    moved = [each for each in head if _layers(code, each.value)]
    for each in moved:
        draft.drop_item(each, elements)
    return [each.value for each in moved]


def _from_adds(draft: Draft, model: cst.CSTNode) -> list[cst.BaseExpression]:
    code, stack = draft.code, building.layer_list(draft.code, model)
    if stack and not all(_is_head(code, each.value) for each in stack.elements):
        return []
    owners = ((call, receiver(call)) for call in names.calls(code, "add") if len(call.args) == 1)
    adds = [call for call, owner in owners if owner and names.origins(code, owner) == names.origins(code, model)]
    head = itertools.takewhile(lambda call: _is_head(code, call.args[0].value), adds)
    moved = [call for call in head if _layers(code, call.args[0].value)]
    for call in moved:
        draft.remove(code.statement(call))
    return [call.args[0].value for call in moved]


def _from_calls(draft: Draft, model: cst.CSTNode) -> list[cst.BaseExpression]:
    """Take out the layers that a functional model applies to its one input, and to nothing else."""
    code = draft.code
    made = [each for each in names.makers(code, model) if last_name(each) == "Model"]
    inputs = argument(made[0], 0, "inputs") if len(made) == 1 else None
    if not isinstance(inputs, cst.Name):
        return []
    tensor: cst.CSTNode = names.origins(code, inputs)[0]
    moved: list[cst.Call] = []
    while True:
        uses = [each for each in flow.onwards(code, tensor) if names.origins(code, each) == [tensor]]
        calls = [code.parent(code.parent(use)) for use in uses if isinstance(code.parent(use), cst.Arg)]
        calls = [call for call in calls if call is not made[0]]
        if len(calls) != 1 or not isinstance(tensor := calls[0], cst.Call) or not _layers(code, tensor.func):
            break
        moved.append(tensor)
    for call in moved:
        line, source = code.parent(call), code.text(call.args[0].value)
        if isinstance(line, cst.Assign) and code.text(line.targets[0].target) == source:
            draft.remove(code.statement(call))
        else:
            draft.replace(call, source)
    return [call.func for call in moved]
