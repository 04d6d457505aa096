"""Shapes that a pipeline lost are stated again, as they were observed."""

import contextlib
import itertools
from collections.abc import Sequence

import libcst as cst

from tpuready.records.codes import BadInput, Code
from tpuready.records.findings import Finding
from tpuready.records.observations import Leaf
from tpuready.records.units import shape_text
from tpuready.repair.rewrite import Patch, Patches, rewrite
from tpuready.repair.source import building, feeding, names
from tpuready.repair.source.code import SourceCode, Unfit, argument, last_name, need, sole, string
from tpuready.repair.source.draft import Draft

_Shapes = dict[int, tuple[int, ...]]
"""One example's shape, by the tensor's place in an element."""
_KEEP_ELEMENTS = ("shuffle", "cache", "repeat", "prefetch", "filter", "take", "skip", "with_options", "shard")


@rewrite(BadInput, Code.UNKNOWN_SHAPE, Code.DYNAMIC_SHAPE)
def patches(code: SourceCode, finding: Finding, facts: BadInput) -> Patches:
    leaves = facts.feed.leaves if facts.feed else ()
    declared = _declared(code)
    shapes = _wanted(facts, leaves, declared)
    data = feeding.data(feeding.consumer(code, finding))
    chain = names.chain(code, feeding.batching(code, finding) or data)
    if not shapes or any(last_name(call) in ("padded_batch", "bucket_by_sequence_length") for call in chain):
        return  # the sizes are meant to vary
    sampled = [shape_text(shape) for shape in dict.fromkeys(shapes.values()) if shape not in declared]
    changes = f"{' and '.join(sampled)} was only seen in a sample; any other shape now raises" if sampled else ""
    summary = f"stated the shape {' and '.join(map(shape_text, dict.fromkeys(shapes.values())))}"
    with contextlib.suppress(Unfit):
        yield Patch(_in_last_map(code, chain, leaves, shapes, declared), summary, changes)
    yield Patch(_in_new_map(code, need(data), leaves, shapes), summary, changes)


def _declared(code: SourceCode) -> dict[tuple[int, ...], cst.BaseExpression]:
    """Return the shapes that the program's models are said to take."""
    found = {}
    for call in code.all(cst.Call):
        is_input = last_name(call) in building.INPUTS
        given = argument(call, 0, "shape", "input_shape") if is_input else argument(call, None, "input_shape")
        shape = names.constant(code, given)
        if given and isinstance(shape, tuple) and all(isinstance(size, int) for size in shape):
            found[shape] = given
    return found


def _wanted(facts: BadInput, leaves: Sequence[Leaf], declared: dict[tuple[int, ...], cst.BaseExpression]) -> _Shapes:
    reported, shapes = facts.leaf, {}
    for index, leaf in enumerate(leaves):
        if leaf.info.shape is not None and None not in leaf.info.shape[1:]:
            continue
        shape = leaf.seen
        if shape is None and reported and leaf.info == reported.info:
            is_model_input = len(declared) == 1 and leaf.origin == leaves[0].origin
            shape = facts.shape or (next(iter(declared)) if is_model_input else None)
        if shape is not None and None not in shape:
            shapes[index] = tuple(size or 0 for size in shape)
    return shapes


def _in_last_map(
    code: SourceCode,
    chain: Sequence[cst.Call],
    leaves: Sequence[Leaf],
    shapes: _Shapes,
    declared: dict[tuple[int, ...], cst.BaseExpression],
) -> SourceCode:
    """State the shapes where the function that makes the examples returns them."""
    call = next(itertools.dropwhile(lambda each: last_name(each) in _KEEP_ELEMENTS, chain[1:]), None)
    if not call or last_name(chain[0]) != "batch" or last_name(call) != "map":
        raise Unfit
    draft = Draft(code)
    for function in names.functions(code, argument(call, 0, "map_func")):
        for result in names.results(code, function):
            parts = _parts(code, result)
            if len(parts) != len(leaves):
                raise Unfit
            stated = set()
            for index, shape in shapes.items():
                part, ensure = parts[index], draft.name("tensorflow.ensure_shape", result)
                text = _spelled(code, shape, declared.get(shape), function)
                if not isinstance(part, cst.Name) or not sole(code.statement(part)) or isinstance(function, cst.Lambda):
                    draft.wrap(part, f"{ensure}(", f", {text})")
                elif part.value not in stated:
                    stated.add(part.value)
                    draft.before(code.statement(part), f"{part.value} = {ensure}({part.value}, {text})")
    return draft.done()


def _parts(code: SourceCode, node: cst.BaseExpression) -> list[cst.BaseExpression]:
    """Flatten a returned structure in TensorFlow's order, in which a dictionary's keys are sorted."""
    if isinstance(node, cst.Tuple | cst.List):
        return [part for each in node.elements for part in _parts(code, each.value)]
    if isinstance(node, cst.Dict):
        ordered = sorted(node.elements, key=lambda each: string(getattr(each, "key", None)) or "")
        return [part for each in ordered for part in _parts(code, each.value)]
    return [node]


def _spelled(code: SourceCode, shape: tuple[int, ...], declared: cst.BaseExpression | None, user: cst.CSTNode) -> str:
    """Use the model's own words for a shape, if they mean the same up in the pipeline."""
    if declared is None or len(code.rows(declared)) > 1:
        return repr(shape)
    for name in code.variables(declared):
        found = names.definitions(code, name.value, user)
        if len(found) != 1 or found != names.bindings(code, name) or code.order(found[0]) > code.order(user):
            return repr(shape)
    return code.text(declared, parentheses=True)


def _in_new_map(code: SourceCode, data: cst.BaseExpression, leaves: Sequence[Leaf], shapes: _Shapes) -> SourceCode:
    """State the shapes of whole batches, just before the cores get them."""
    draft = Draft(code)
    ensure = draft.name("tensorflow.ensure_shape", data)

    def stated(at: int, name: str) -> str:
        return f"{ensure}({name}, {(None, *shapes[at])})" if at in shapes else name

    draft.extend(data, feeding.mapping(leaves, stated))
    return draft.done()
