"""Which objects are Keras's models, and which layer gives a model its outputs."""

import re

import libcst as cst

from tpuready.repair.source import names
from tpuready.repair.source.code import SourceCode, argument, last_name, receiver

_MAKERS = re.compile(
    r"keras\.(Model|Sequential|Input|Variable|Layer|(saving|models)\.(load_model|clone_model|model_from_json)"
    r"|(layers|models|metrics|optimizers(\.legacy|\.experimental)?|applications(\.\w+)?|mixed_precision)\.[A-Z]\w*)$"
    r"|tensorflow\.(Variable|Module|train\.\w+Optimizer)$|tensorflow_hub\.|tensorflow_addons\.(optimizers|metrics)"
    r"|transformers\.TF|keras_(hub|nlp|cv)\.models"
)
_KEEP_WIDTH = ("Activation", "Softmax", "Dropout", "BatchNormalization", "softmax", "log_softmax", "cast")


def makes_variables(code: SourceCode, call: cst.Call) -> bool:
    """Say whether a call makes a layer, a model, an optimizer or a metric."""
    bases = (base.value for owner in names.classes(code, call.func) for base in owner.bases)
    return any(_MAKERS.match(names.api(code, each)) for each in (call, *(bases if last_name(call) != "self" else ())))


def is_built(code: SourceCode, node: cst.CSTNode) -> bool:
    """Say whether an expression is a layer, a model, an optimizer or a metric."""
    return any(makes_variables(code, each) for each in names.makers(code, node))


def is_model(code: SourceCode, node: cst.CSTNode) -> bool:
    """Say whether an object that has a `fit` is Keras's: it is built as one, or compiled, or comes from nowhere."""
    made = set(names.origins(code, node))
    if is_built(code, node) or all(_is_unbound(code, each) for each in made):
        return True
    compiled = filter(None, map(receiver, names.calls(code, "compile")))
    return any(made & set(names.origins(code, each)) or each.deep_equals(node) for each in compiled)


def _is_unbound(code: SourceCode, node: cst.CSTNode) -> bool:
    """Say whether a name is set outside the file, as by `%run` or a star import."""
    name = node.func if isinstance(node, cst.Call) else node
    return isinstance(name, cst.Name) and not names.bindings(code, name) and not names.dotted(code, name)


def last_layers(code: SourceCode, model: cst.CSTNode) -> list[cst.Call]:
    """Return the calls that make the layers whose width a model's outputs have, as far as the text shows."""
    found: list[cst.Call] = []
    for made in names.makers(code, model):
        if classes := names.classes(code, made.func):
            methods = (each for owner in classes for each in code.all(cst.FunctionDef, owner))
            forward = (each for each in methods if each.name.value == "call")
            outputs = [result for method in forward for result in names.results(code, method)]
            found += [layer for output in outputs for layer in layers_behind(code, output)]
        elif last_name(made) == "Sequential":
            wide = [layer for layer in _stack(code, made) if not _keeps_width(code, layer)]
            found += last_layers(code, wide[-1]) if wide else []
        elif last_name(made) == "Model":
            found += layers_behind(code, argument(made, 1, "outputs"))
        elif makes_variables(code, made):
            found.append(made)
    return list(dict.fromkeys(found))


def layers_behind(code: SourceCode, tensor: cst.CSTNode | None) -> list[cst.Call]:
    """Return the calls that make the layers whose width a tensor has."""
    found: list[cst.Call] = []
    waiting = [tensor] if tensor else []
    for node in waiting:
        for each in names.origins(code, node):
            earlier: list[cst.CSTNode] = []
            if isinstance(each, cst.List | cst.Tuple | cst.Dict):
                earlier = [element.value for element in each.elements]
            elif isinstance(each, cst.Call) and _keeps_width(code, each.func):
                earlier = [given.value for given in each.args[:1]]
            elif isinstance(each, cst.Call):
                found += last_layers(code, each.func)
            waiting += [part for part in earlier if part not in waiting]
    return list(dict.fromkeys(found))


def _keeps_width(code: SourceCode, layer: cst.CSTNode) -> bool:
    return all(last_name(each) in _KEEP_WIDTH for each in names.origins(code, layer))


def _stack(code: SourceCode, sequential: cst.Call) -> list[cst.BaseExpression]:
    """Return a `Sequential`'s last layers in their order: those of its list, then those that are added."""
    listed = _last_items(code, argument(sequential, 0, "layers"))
    adds = ((receiver(call), argument(call, 0, "layer")) for call in names.calls(code, "add"))
    return listed + [layer for owner, layer in adds if owner and layer and sequential in names.origins(code, owner)]


def _last_items(code: SourceCode, items: cst.BaseExpression | None) -> list[cst.BaseExpression]:
    """Return the end of a list that may be joined from several, or appended to."""
    if items is None:
        return []
    latest = names.origins(code, items)[0]
    if isinstance(latest, cst.BinaryOperation):
        return _last_items(code, latest.right)
    listed = [each.value for each in latest.elements] if isinstance(latest, cst.List | cst.Tuple) else []
    for call in names.calls(code, "append"):
        owner = receiver(call)
        if owner and code.order(latest) < code.order(call) and latest in names.origins(code, owner):
            listed += [each.value for each in call.args]
    return listed
