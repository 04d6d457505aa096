"""What one core's value is to the whole batch's, which decides how the cores' values are combined."""

from typing import Literal

import libcst as cst

from tpuready.repair.source import models, names
from tpuready.repair.source.code import SourceCode, Unfit, argument, last_name, string
from tpuready.repair.source.draft import Draft

Kind = Literal["share", "mean", "rows", "same"]
"""Its part of a total, an average over its own rows, one value for each of its rows, or the same on all cores."""
Layout = Kind | list["Layout"] | dict[str, "Layout"]
"""The kinds of what a step returns; the keys of a dictionary are as the program spells them."""

_DEEPEST = 14
_SHARES = ("compute_average_loss", "scale_regularization_loss")
_WEIGHTS = ("losses", "trainable_variables", "trainable_weights", "weights", "kernel")


def kind(code: SourceCode, node: cst.CSTNode, depth: int = 0) -> Kind | None:
    """Return an expression's kind, or None if the text does not show it."""
    if depth > _DEEPEST:
        return None
    if names.constant(code, node) is not None or last_name(node) in _WEIGHTS:
        return "same"
    if earlier := names.values(code, node):
        return _combined([kind(code, each, depth + 1) for each in earlier])
    if isinstance(node, cst.BinaryOperation):
        return _of_arithmetic(code, node, kind(code, node.left, depth + 1), kind(code, node.right, depth + 1))
    if isinstance(node, cst.Call):
        return _of_call(code, node, depth + 1)
    if isinstance(node, cst.UnaryOperation):
        return kind(code, node.expression, depth + 1)
    if isinstance(node, cst.Subscript):
        return "rows" if kind(code, node.value, depth + 1) == "rows" and len(node.slice) > 1 else None
    if isinstance(node, cst.List | cst.Tuple):
        return _combined([kind(code, each.value, depth + 1) for each in node.elements])
    if isinstance(node, cst.ListComp | cst.GeneratorExp):
        return "same" if last_name(node.for_in.iter) in _WEIGHTS else None
    is_input = isinstance(node, cst.Name) and any(isinstance(each, cst.Param) for each in names.bindings(code, node))
    return "rows" if is_input else None


def _combined(kinds: list[Kind | None]) -> Kind | None:
    telling = {each for each in kinds if each not in (None, "same")}
    if "rows" in telling or len(telling) == 1:
        return "rows" if "rows" in telling else telling.pop()
    return "same" if set(kinds) == {"same"} else None


def _of_arithmetic(code: SourceCode, node: cst.BinaryOperation, left: Kind | None, right: Kind | None) -> Kind | None:
    if isinstance(node.operator, cst.Divide):
        divisor = [part for origin in names.origins(code, node.right) for part in code.all(cst.Name, origin)]
        words = {name.value for name in divisor}
        if left == "mean" and "num_replicas_in_sync" in words:
            return "share"
        if left == "share" and (right == "share" or (right != "same" and words & {"shape", "len", "size"})):
            return "mean"
        if left in ("share", "mean"):
            return left
    return _combined([left, right])


def _of_call(code: SourceCode, call: cst.Call, depth: int) -> Kind | None:
    name, given = last_name(call), [kind(code, each.value, depth) for each in call.args]
    if name in _SHARES:
        return "share"
    if name in ("reduce_sum", "sum", "reduce_mean", "mean", "l2_loss") and given:
        axis = argument(call, 1, "axis")
        if given[0] in ("same", "share", "mean"):
            return given[0]
        if axis is not None and last_name(axis) != "None":
            return None if names.constant(code, axis) == 0 else "rows"
        return "mean" if "mean" in name else "share"
    for made in names.origins(code, call.func):
        if isinstance(made, cst.Call) and names.api(code, made).startswith("keras.losses."):
            return "rows" if "none" in code.plain(argument(made, None, "reduction") or made.func).lower() else "share"
    if models.is_built(code, call.func):
        return "rows"
    if name in ("cast", "identity", "stop_gradient", "add_n", "add") and given:
        return _combined(given) if name == "add" else given[0]
    is_elementwise = names.dotted(code, call) and not name.startswith("reduce_") and "norm" not in name
    return "rows" if is_elementwise and "rows" in given and name not in ("shape", "size", "max", "min") else None


def layout(code: SourceCode, node: cst.CSTNode) -> Layout:
    """Return the kinds in a step's result."""
    ends = names.origins(code, node)
    if len(ends) == 1 and isinstance(ends[0], cst.Tuple | cst.List):
        return [layout(code, each.value) for each in ends[0].elements]
    if len(ends) == 1 and isinstance(ends[0], cst.Dict):
        if not all(string(getattr(each, "key", None)) for each in ends[0].elements):
            raise Unfit
        return {code.text(getattr(each, "key", each)): layout(code, each.value) for each in ends[0].elements}
    found = kind(code, node) or ("share" if _is_differentiated(code, node) else None)
    if found is None:
        raise Unfit
    return found


def _is_differentiated(code: SourceCode, node: cst.CSTNode) -> bool:
    targets = (argument(call, 0, "target") for call in names.calls(code, "gradient"))
    return any(target and set(names.origins(code, target)) == set(names.origins(code, node)) for target in targets)


def result_layout(code: SourceCode, steps: list[names.Function]) -> Layout | None:
    """Return the kinds in what a step returns, or None if it returns nothing."""
    found = [layout(code, result) for step in steps for result in names.results(code, step)]
    if any(each != found[0] for each in found):
        raise Unfit
    return found[0] if found else None


def _leaves(kinds: Layout) -> set[Kind]:
    if isinstance(kinds, str):
        return {kinds}
    return {leaf for part in (kinds.values() if isinstance(kinds, dict) else kinds) for leaf in _leaves(part)}


def combiner(draft: Draft, kinds: Layout, strategy: str, at: cst.CSTNode) -> tuple[str, str] | None:
    """Return the text to put around a result to combine it, if all its parts are combined alike."""
    if not isinstance(kinds, str):
        if len(leaves := _leaves(kinds)) != 1:
            return None
        each = combined(draft, leaves.pop(), strategy, "value", at)
        return f"{draft.name('tensorflow.nest.map_structure', at)}(lambda value: {each}, ", ")"
    if kinds == "rows":
        return f"{strategy}.gather(", ", axis=0)"
    return f"{strategy}.reduce({draft.code.quoted('SUM' if kinds == 'share' else 'MEAN')}, ", ", axis=None)"


def combined(draft: Draft, kinds: Layout, strategy: str, name: str, at: cst.CSTNode) -> str:
    """Spell the whole batch's value of a variable that holds a step's result."""
    if around := combiner(draft, kinds, strategy, at):
        return name.join(around)
    if isinstance(kinds, dict):
        parts = (f"\t{key}: {combined(draft, each, strategy, f'{name}[{key}]', at)},\n" for key, each in kinds.items())
        return "{\n" + "".join(parts) + "}"
    assert isinstance(kinds, list)
    parts = (f"\t{combined(draft, each, strategy, f'{name}[{index}]', at)},\n" for index, each in enumerate(kinds))
    return "(\n" + "".join(parts) + ")"
