"""Each value's form in memory: which of its axes are tiled, its element type, and so its size.

Most arrays get the layout that pads least. Some operations work only in one layout, and the arrays that are computed
from theirs element by element keep it, since changing a layout costs a copy.
"""

import itertools
import re
from collections.abc import Iterator

from tpuready.estimates import tiles
from tpuready.estimates.graph import Graph, Value
from tpuready.estimates.hlo import Array
from tpuready.estimates.opcodes import EXACT, PRODUCTS, UNFUSED
from tpuready.estimates.tiles import Layout, Pairs

_OWN_LAYOUT = PRODUCTS | (UNFUSED - {"all-reduce", "all-gather", "reduce-scatter"}) | {"part", "broadcast", "reduce"}
_LEAST_POSITIONS_TO_SPLIT = 64


def assign(graph: Graph, least_rows: int, is_entry: bool = True) -> None:
    """Give every value of a graph and of its loops and branches a type in memory and a size."""
    layouts = _spread(graph)
    if is_entry:
        _copy_arguments(graph, layouts, least_rows)
    rounded = _rounded(graph)
    for value in graph.values:
        value.stored_as = Array("bf16", value.array.dims) if value in rounded else value.array
        value.layout = layouts.get(value)
        value.size = size(value.stored_as, value.layout, least_rows)
        for body in value.bodies:
            assign(body, least_rows, is_entry=False)


def size(array: Array, layout: Layout | None, least_rows: int) -> int:
    """Return the bytes of an array in a layout, with padding."""
    if layout is None:
        return tiles.smallest_bytes(array, least_rows)
    array, pairs = _space_to_batch(array, layout)
    return tiles.smallest_bytes(array, least_rows, pairs)


def _space_to_batch(array: Array, layout: Layout) -> tuple[Array, Pairs]:
    """XLA cuts the images of a very small batch into eight strips, which then fill the rows of each tile."""
    batch = layout.batch_axis
    spatial = [axis for axis in range(len(array.dims)) if axis not in layout.pairs[0]]
    longest = max(spatial, key=lambda axis: array.dims[axis], default=None)
    dims = list(array.dims)
    if batch is None or longest is None or dims[batch] >= tiles.ROWS or dims[longest] < _LEAST_POSITIONS_TO_SPLIT:
        return array, layout.pairs
    dims[batch] *= tiles.ROWS
    dims[longest] = tiles.round_up(dims[longest], tiles.ROWS) // tiles.ROWS
    return Array(array.dtype, tuple(dims)), tuple(pair for pair in layout.pairs if pair[0] == batch)


def _either_way(first: int, second: int, batch_axis: int | None = None) -> Layout:
    return Layout(((first, second), (second, first)), batch_axis)


def _as_columns(array: Array, axis: int) -> Layout:
    return Layout(tuple((row, axis) for row in range(len(array.dims)) if row != axis))


def _demands(value: Value, splits_images: bool) -> Iterator[tuple[Value, Layout]]:
    """Yield the layouts that an operation needs for its operands and its result."""
    instruction, rank = value.instruction, len(value.array.dims)
    if value.opcode == "convolution":
        # The matrix unit multiplies over channels for a whole batch at once, so those two axes are tiled.
        images, _, result = re.split("_|->", instruction.attribute("dim_labels"))
        for array, axes in ((value.operands[0], images), (value, result)):
            batch, channels = axes.index("b"), axes.index("f")
            yield array, _either_way(batch, channels, batch if splits_images else None)
    elif instruction.target.startswith("Resize") and rank == 4:
        yield value, _either_way(0, 3)
        yield value.operands[0], _either_way(0, 3)
    elif value.opcode == "dot":
        # A batched product is one product for each index of its batch axes, which are therefore never tiled.
        batched = len(instruction.numbers("lhs_batch_dims"))
        if batched and rank - batched > 1:
            yield value, Layout(tuple(itertools.permutations(range(batched, rank), 2)))
    elif value.opcode in ("gather", "scatter") and value.operands:
        # The coordinates of one place are read together, so they lie along the columns, however few they are.
        indices = value.operands[1 if value.opcode == "gather" else len(value.operands) // 2]
        (axis,) = instruction.numbers("index_vector_dim")
        dims = indices.array.dims
        if len(dims) > max(axis, 1) and dims[axis] > 1:
            yield indices, _as_columns(indices.array, axis)


def _class_axis(value: Value) -> int | None:
    """Return the axis of the classes if a value is a one-hot encoding: labels compared with a count along that axis."""
    if value.opcode != "compare" or value.instruction.attribute("direction") != "EQ" or len(value.array.dims) < 2:
        return None
    axes = [axis for axis in map(_counted_axis, value.operands) if axis is not None]
    return axes[0] if len(axes) == 1 else None


def _counted_axis(value: Value) -> int | None:
    if value.opcode == "iota":
        return value.instruction.numbers("iota_dimension")[0]
    if value.opcode not in ("broadcast", "reshape", "convert"):
        return None
    (source,) = value.operands
    axis = _counted_axis(source)
    if axis is None or value.opcode == "convert":
        return axis
    if value.opcode == "broadcast":
        return value.instruction.numbers("dimensions")[axis]
    return _axes_kept_by_reshape(source.array, value.array).get(axis)


def _spread(graph: Graph) -> dict[Value, Layout]:
    """Return the layouts that operations demand, each carried on to the arrays that share its axes."""
    # The strips cannot be carried through a resize, whose kernel needs whole images.
    splits_images = not any(value.instruction.target.startswith("Resize") for value in graph.values)
    layouts: dict[Value, Layout] = {}
    for value in graph.values:
        for demanded, layout in _demands(value, splits_images):
            layouts.setdefault(demanded, layout)
    # Indices are copied into their layout, so what they are computed from does not share it.
    _flood(layouts, [value for value in layouts if not value.array.is_integer])
    for value in graph.values:
        if value not in layouts and (axis := _class_axis(value)) is not None:
            _mark_one_hot(value, _as_columns(value.array, axis), layouts)
    return layouts


def _flood(layouts: dict[Value, Layout], waiting: list[Value]) -> None:
    for value in waiting:  # grows while it is read
        for neighbour, axes in _neighbours(value):
            if neighbour not in layouts and (layout := layouts[value].moved(axes)):
                layouts[neighbour] = layout
                waiting.append(neighbour)


def _mark_one_hot(value: Value, layout: Layout, layouts: dict[Value, Layout]) -> None:
    """A one-hot is made in the operations that read it. If it must be stored, its classes lie along the columns."""
    layouts[value] = layout
    for user in value.users:
        depends_on_it_alone = all(operand is value or operand.opcode == "broadcast" for operand in user.operands)
        if user.opcode in ("convert", "select") and depends_on_it_alone and user not in layouts and not user.is_result:
            _mark_one_hot(user, layout, layouts)


def _neighbours(value: Value) -> Iterator[tuple[Value, dict[int, int]]]:
    """Yield the operands and users that share a value's layout, each with where the value's axes lie in it."""
    for operand in value.operands:
        if axes := _axes_kept(operand, value):
            yield operand, {result_axis: axis for axis, result_axis in axes.items()}
    for user in value.users:
        if axes := _axes_kept(value, user):
            yield user, axes


def _axes_kept(operand: Value, user: Value) -> dict[int, int]:
    """Return where each axis of an operand lies in its user's result, if the user keeps its operand's layout."""
    # A broadcast is made anew for each reader, so it passes no layout from one reader to another.
    if user.opcode in _OWN_LAYOUT or operand.opcode in ("broadcast", "iota", "constant"):
        return {}
    if user.opcode == "transpose":
        return {axis: place for place, axis in enumerate(user.instruction.numbers("dimensions"))}
    if user.opcode == "reshape":
        return _axes_kept_by_reshape(operand.array, user.array)
    rank = len(user.array.dims)
    return {axis: axis for axis in range(rank)} if len(operand.array.dims) == rank else {}


def _axes_kept_by_reshape(before: Array, after: Array) -> dict[int, int]:
    """An axis is kept if one of the same size follows the same number of elements after the reshape."""

    def places(array: Array) -> dict[tuple[int, int], int]:
        starts = itertools.accumulate(array.dims, lambda count, size: count * size, initial=1)
        return {(start, size): axis for axis, (start, size) in enumerate(zip(starts, array.dims, strict=False))}

    old, new = places(before), places(after)
    return {old[place]: new[place] for place in old.keys() & new.keys()}


def _copy_arguments(graph: Graph, layouts: dict[Value, Layout], least_rows: int) -> None:
    """Arguments arrive in the layout that pads least. One that is needed in another is copied first."""
    copies: dict[Value, Value] = {}
    for argument in graph.parameters:
        layout = layouts.pop(argument, None)
        if layout and size(argument.array, layout, least_rows) > size(argument.array, None, least_rows):
            reader = argument.users[0]
            copy = Value("relayout", argument.array, [argument], argument.instruction, reader.op_name, argument.users)
            for user in argument.users:
                user.operands = [copy if operand is argument else operand for operand in user.operands]
            argument.users, layouts[copy], copies[argument] = [copy], layout, copy
    ordered: dict[Value, None] = {}
    for value in graph.values:
        # A copy is made just before its first use.
        ordered.update(dict.fromkeys(each for each in value.operands if each.opcode == "relayout"))
        ordered[value] = None
    graph.values = list(ordered)


def _rounded(graph: Graph) -> set[Value]:
    """Return the float32 values that can be stored as bfloat16, to which the matrix unit would round them anyway."""
    tolerant: set[Value] = set()

    def tolerates(user: Value) -> bool:
        if user.opcode in PRODUCTS:
            return not re.search("high|algorithm", user.instruction.attributes)
        return user.opcode in EXACT and user in tolerant

    for value in reversed(graph.values):
        # Comparisons and sums are done by the operation that writes the value, before it is rounded.
        later = [user for user in value.users if user.opcode not in ("compare", "reduce")]
        if later and not value.is_result and all(map(tolerates, later)):
            tolerant.add(value)
    return {value for value in tolerant if value.array.dtype == "f32" and value.opcode not in ("parameter", "part")}
