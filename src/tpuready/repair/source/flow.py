"""Where a value goes, and whether that is training or evaluation."""

import libcst as cst

from tpuready.repair.source import models, names
from tpuready.repair.source.code import SourceCode, argument, last_name, parameters, receiver, remembered

FITS = ("fit", "fit_generator", "train_on_batch")
EVALUATIONS = (
    *("evaluate", "evaluate_generator", "test_on_batch"),
    *("predict", "predict_generator", "predict_on_batch"),
)
LOOPS = (*FITS, *EVALUATIONS)
_KERAS_ONLY = ("epochs", "steps_per_epoch", "validation_data", "validation_split")
_ENDS = (*LOOPS, "len", "print", "cardinality")

_Carried = tuple[cst.CSTNode, int | None]
"""An expression, and the place of the value in it if the expression is a tuple."""


def onwards(code: SourceCode, start: cst.CSTNode) -> list[cst.CSTNode]:
    """Return every expression that may hold a value or something made from it. It errs towards too many."""
    seen: list[_Carried] = [(start, None)]
    known = set(seen)
    for node, index in seen:
        for following in _next(code, node, index):
            if following not in known:
                known.add(following)
                seen.append(following)
    return [node for node, _ in seen]


def _next(code: SourceCode, node: cst.CSTNode, index: int | None) -> list[_Carried]:
    parent = code.parent(node)
    outer = code.parent(parent)
    if isinstance(parent, cst.Attribute):
        is_method = isinstance(outer, cst.Call) and outer.func is parent and last_name(outer) not in _ENDS
        return [(outer, None)] if is_method else []
    if isinstance(parent, cst.Arg) and isinstance(outer, cst.Call):
        return _passed(code, parent, outer, index)
    if isinstance(parent, cst.Assign):
        return [each for target in parent.targets for each in _stored(code, target.target, index)]
    if isinstance(parent, cst.AnnAssign | cst.AugAssign | cst.NamedExpr | cst.For | cst.CompFor):
        return [] if node is parent.target else _stored(code, parent.target, None)
    if isinstance(parent, cst.Return | cst.Yield) and (function := code.function(parent)):
        called = names.callers(code, function)
        mentions = [each for each in names.references(code, function) if code.parent(each) not in called]
        return [*((call, index) for call in called), *((each, None) for each in mentions)]
    if isinstance(parent, cst.Element) and isinstance(outer, cst.Tuple):
        return [(outer, outer.elements.index(parent))]
    if isinstance(parent, cst.Element | cst.StarredElement | cst.DictElement | cst.FormattedStringExpression):
        return [(outer, None)]
    return [(parent, None)] if isinstance(parent, cst.BaseExpression) else []


def _passed(code: SourceCode, given: cst.Arg, call: cst.Call, index: int | None) -> list[_Carried]:
    found: list[_Carried] = []
    own = names.functions(code, call.func)
    for function in own:
        for position, parameter in enumerate(parameters(function)):
            if given.star or argument(call, position, parameter.name.value) is given.value:
                found += [(use, index) for use in readers(code, parameter)]
    return found if own or last_name(call) in _ENDS else [(call, None)]


def _stored(code: SourceCode, target: cst.CSTNode, index: int | None) -> list[_Carried]:
    if isinstance(target, cst.Tuple | cst.List):
        chosen = target.elements if index is None else target.elements[index : index + 1]
        return [each for element in chosen for each in _stored(code, element.value, None)]
    if isinstance(target, cst.Attribute):
        alike = (code.parent(name) for name in code.by_name[target.attr.value] if not code.is_variable(name))
        return [(each, index) for each in alike if isinstance(each, cst.Attribute) and not is_target(code, each)]
    if isinstance(target, cst.Subscript) and isinstance(target.value, cst.Name):
        return [(name, None) for name in code.by_name[target.value.value] if code.is_variable(name)]
    return [(use, index) for use in readers(code, target)] if isinstance(target, cst.Name) else []


def is_target(code: SourceCode, node: cst.CSTNode) -> bool:
    """Say whether a name or attribute is being set, and not read."""
    parent = code.parent(node)
    if isinstance(parent, cst.Element | cst.StarredElement):
        return is_target(code, code.parent(parent))
    return node is getattr(parent, "target", None) or node is getattr(parent, "name", None)


def readers(code: SourceCode, binding: cst.Name | cst.Param) -> list[cst.Name]:
    """Return the names that may read what a target or parameter was given."""
    word = binding.value if isinstance(binding, cst.Name) else binding.name.value
    read = (name for name in code.by_name[word] if code.is_variable(name) and not is_target(code, name))
    return [name for name in read if binding in names.bindings(code, name)]


def is_update(node: cst.CSTNode) -> bool:
    """Say whether a node is an optimizer's update."""
    if not isinstance(node, cst.Call) or receiver(node) is None:
        return False
    return last_name(node) in ("apply_gradients", "minimize") or (last_name(node) == "apply" and len(node.args) == 2)


@remembered
def trains(code: SourceCode, node: cst.CSTNode) -> bool:
    """Say whether running a node may train a model."""
    return any(is_update(call) or is_fit(code, call) for call in names.calls_reached(code, node))


def is_fit(code: SourceCode, call: cst.Call) -> bool:
    """Tell a Keras model's `fit` from that of a scaler, a forest or an image generator, as far as the text shows."""
    owner = receiver(call)
    if last_name(call) not in FITS or owner is None:
        return False
    return models.is_model(code, owner) or argument(call, None, *_KERAS_ONLY) is not None


def evaluates(code: SourceCode, data: cst.CSTNode) -> bool:
    """Say whether data may be used for anything that needs all of it: validation, prediction, or another loop."""
    for node in onwards(code, data):
        parent = code.parent(node)
        call = code.parent(parent)
        if isinstance(parent, cst.For | cst.CompFor) and parent.iter is node and not trains(code, parent):
            if last_name(node) != "take":
                return True
        elif isinstance(parent, cst.Arg) and isinstance(call, cst.Call):
            if last_name(call) in EVALUATIONS or last_name(parent.keyword) == "validation_data":
                return True
            if last_name(call) == "next" and not trains(code, _loop_or_function(code, call)):
                return True
    return False


def _loop_or_function(code: SourceCode, node: cst.CSTNode) -> cst.CSTNode:
    kinds = cst.For | cst.While | cst.FunctionDef
    return next((each for each in code.ancestors(node) if isinstance(each, kinds)), code.module)


def whole_use(code: SourceCode, node: cst.CSTNode) -> cst.CSTNode:
    """Return an expression with the attributes, indices and calls that follow it."""
    while isinstance(parent := code.parent(node), cst.Attribute | cst.Subscript | cst.Call):
        node = parent
    return node


def loops_around(code: SourceCode, node: cst.CSTNode) -> list[cst.For | cst.While]:
    """Return the loops of a node's own function that hold it, innermost first."""
    loops = (each for each in code.ancestors(node) if isinstance(each, cst.For | cst.While))
    return [loop for loop in loops if code.function(loop) is code.function(node)]
