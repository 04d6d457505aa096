"""A step as one graph of arrays: calls inlined, tuples taken apart, and repeated or unused work left out."""

import re
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from tpuready.estimates import hlo
from tpuready.estimates.hlo import Array, Instruction, Tree, leaves
from tpuready.estimates.opcodes import CONTROL_FLOW
from tpuready.estimates.tiles import Layout

_NOTHING = Array("token", ())
_UNCHANGED_IF_SAME_TYPE = {"reshape", "broadcast", "convert", "copy", "slice", "bitcast"}
_UNCHANGED = {"set-dimension-size", "add-dependency"}
# Custom calls that only annotate their operand. The last two hand a dynamic size over at the edge of the program.
_ANNOTATIONS = re.compile(r"Sharding|SPMD\w+|xla\.sdy\.\w+|LayoutConstraint|Pin|Unpin|SliceToDynamic|PadToStatic")
_NEVER_MERGED = {"parameter", "rng", "infeed", "recv", "opt-barrier", *CONTROL_FLOW}
_CALLED = re.compile(r"%[\w.-]+")


@dataclass(eq=False, slots=True)
class Value:
    """An array that the step computes. An operation with several results is a value of no size, with `parts`."""

    opcode: str
    array: Array
    operands: list["Value"]
    instruction: Instruction
    op_name: str = ""
    users: list["Value"] = field(default_factory=list)
    parts: list["Value"] = field(default_factory=list)
    bodies: list["Graph"] = field(default_factory=list)
    """The body of a loop, or the branches of a conditional."""
    condition: "Graph | None" = None
    """What decides whether a loop goes on."""
    position: int = 0
    """Its place in the program's order."""
    index: int = 0
    """For a part, which of its operation's results it is."""
    same_as: "Value | None" = None
    """The value in whose memory this one lies."""
    is_result: bool = False
    stored_as: Array = _NOTHING
    layout: Layout | None = None
    """The axes that must be tiled, unless it may take the layout that pads least."""
    size: int = 0
    """The bytes that it takes if it is stored, with padding."""

    @property
    def is_large_constant(self) -> bool:
        """XLA prints no value for these."""
        return self.opcode == "constant" and "..." in self.instruction.inside


@dataclass(eq=False, slots=True)
class Kernel:
    """One pass over memory: it reads stored values, and stores the results of `root`."""

    root: Value
    reads: dict[Value, int] = field(default_factory=dict)
    """The stored values that it reads, with the bytes that it reads of each."""
    fused: set[Value] = field(default_factory=set)
    """The values that it computes on the way, and never stores."""
    has_source: bool = False
    """It holds a product or draws random numbers, so it cannot be repeated in each reader."""

    @property
    def writes(self) -> list[Value]:
        return self.root.parts or [self.root]


@dataclass
class Graph:
    """Values in an order in which each follows its operands."""

    values: list[Value]
    parameters: list[Value]
    results: list[Value]
    kernels: list[Kernel] | None = None
    """Set once `fusion` has found them."""


def build(module: hlo.Module) -> Graph:
    """Return the graph of a module's entry computation."""
    return _Builder(module).graph(module.entry)


class _Builder:
    def __init__(self, module: hlo.Module) -> None:
        self._module = module
        self._values: list[Value] = []
        self._known: dict[Hashable, Tree[Value]] = {}

    def graph(self, name: str, outer: str = "") -> Graph:
        declared = [each for each in self._module.computations[name] if each.opcode == "parameter"]
        declared.sort(key=lambda each: int(each.inside))
        arguments = [self._parameter(each, each.arrays) for each in declared]
        results = list(leaves(self._inline(name, arguments, outer)))
        return _connected(Graph(self._values, _flat(arguments), results))

    def _parameter(self, instruction: Instruction, arrays: "Tree[Array]") -> "Tree[Value]":
        if isinstance(arrays, list):
            return [self._parameter(instruction, each) for each in arrays]
        return self._add(Value("parameter", arrays, [], instruction, instruction.op_name))

    def _add(self, value: Value) -> Value:
        value.position = len(self._values)
        self._values.append(value)
        return value

    def _inline(self, name: str, arguments: "list[Tree[Value]]", outer: str) -> "Tree[Value]":
        named: dict[str, Tree[Value]] = {}
        result: Tree[Value] = []
        for instruction in self._module.computations[name]:
            if instruction.opcode == "parameter":
                named[instruction.name] = arguments[int(instruction.inside)]
            else:
                operands = [named[operand] for operand in instruction.operands]
                named[instruction.name] = self._apply(instruction, operands, f"{outer}/{instruction.op_name}")
            if instruction.is_root:
                result = named[instruction.name]
        return result

    def _apply(self, instruction: Instruction, operands: "list[Tree[Value]]", op_name: str) -> "Tree[Value]":
        opcode = instruction.opcode
        if opcode == "tuple":
            return operands
        if opcode == "get-tuple-element":
            assert isinstance(operands[0], list)
            return operands[0][instruction.numbers("index")[0]]
        if opcode in ("call", "fusion"):
            return self._inline(instruction.called("to_apply", "calls")[0], operands, op_name)
        if opcode in _UNCHANGED or _ANNOTATIONS.fullmatch(instruction.target):
            return self._annotated(instruction, operands[0])
        given = _flat(operands)
        if opcode in _UNCHANGED_IF_SAME_TYPE and given[0].array == instruction.arrays:
            return given[0]
        key = self._key(instruction, given)
        if key not in self._known:
            self._known[key] = self._new(instruction, given, op_name)
        return self._known[key]

    def _annotated(self, instruction: Instruction, operand: "Tree[Value]") -> "Tree[Value]":
        if instruction.target != "PadToStatic":
            return operand
        _, *arrays = leaves(instruction.arrays)
        sizes = [self._add(Value("constant", size, [], instruction)) for size in arrays]
        return [operand, *sizes]

    def _key(self, instruction: Instruction, given: list[Value]) -> Hashable:
        """Return what two instructions share if they compute the same."""
        if instruction.opcode in _NEVER_MERGED or "..." in instruction.inside:
            return object()
        attributes = instruction.attributes
        if "%" in attributes:  # every reduction has its own copy of a function such as `add`
            attributes = _CALLED.sub(lambda called: self._outline(called[0][1:]), attributes)
        literal = instruction.inside if instruction.opcode == "constant" else ""
        return instruction.opcode, instruction.shape, literal, attributes, *given

    def _outline(self, computation: str) -> str:
        instructions = self._module.computations.get(computation, ())
        return " ".join(each.opcode + each.attribute("direction") for each in instructions)

    def _new(self, instruction: Instruction, given: list[Value], op_name: str) -> "Tree[Value]":
        opcode, arrays = instruction.opcode, instruction.arrays
        if opcode == "dot" and all(given[0].array.dims[at] == 1 for at in instruction.numbers("lhs_contracting_dims")):
            opcode = "multiply"  # with nothing to sum, XLA does not use the matrix unit

        def value(array: Array, operands: list[Value]) -> Value:
            return self._add(Value(opcode, array, operands, instruction, op_name))

        if opcode == "get-dimension-size":
            given = []
        if isinstance(arrays, Array) and opcode not in CONTROL_FLOW and opcode != "opt-barrier":
            return value(arrays, given)
        if opcode == "rng-bit-generator":
            return [value(array, given) for array in leaves(arrays)]
        if opcode in ("all-reduce", "all-gather", "reduce-scatter"):
            return [value(array, [operand]) for array, operand in zip(leaves(arrays), given, strict=True)]
        whole = value(_NOTHING, given)
        called = instruction.called("body", "true_computation", "false_computation", "branch_computations")
        whole.bodies = [_Builder(self._module).graph(name, op_name) for name in called]
        if opcode == "while":
            whole.condition = _Builder(self._module).graph(instruction.called("condition")[0])
        results = []
        for position, array in enumerate(leaves(arrays)):
            results.append(_passed_through(whole, position) or self._part(whole, position, array))
        return _nested(arrays, iter(results))

    def _part(self, whole: Value, position: int, array: Array) -> Value:
        # What a loop collects is made by a line of its body.
        made_by = whole.bodies[0].results[position].op_name if whole.bodies else ""
        part = self._add(Value("part", array, [whole], whole.instruction, f"{whole.op_name}/{made_by}"))
        part.index = position
        if whole.opcode == "opt-barrier":
            part.same_as = whole.operands[position]
        whole.parts.append(part)
        return part


def _passed_through(whole: Value, position: int) -> Value | None:
    """Return the operand that a loop, or every branch of a conditional, gives back unchanged as this result."""
    if whole.opcode == "while":
        body = whole.bodies[0]
        return whole.operands[position] if body.results[position] is body.parameters[position] else None
    sources: set[Value | None] = set()
    first = 1  # the operand before it chooses the branch
    for branch in whole.bodies:
        result = branch.results[position]
        sources.add(whole.operands[first + branch.parameters.index(result)] if result.opcode == "parameter" else None)
        first += len(branch.parameters)
    return sources.pop() if len(sources) == 1 else None


def _flat(trees: "list[Tree[Value]]") -> list[Value]:
    return [value for tree in trees for value in leaves(tree)]


def _nested(like: "Tree[Array]", values: Iterator[Value]) -> "Tree[Value]":
    return [_nested(each, values) for each in like] if isinstance(like, list) else next(values)


def _connected(graph: Graph) -> Graph:
    """Tell each value its users, and leave out the values that no result depends on."""
    needed = {*graph.results, *graph.parameters}
    for result in graph.results:
        result.is_result = True
    for value in reversed(graph.values):
        if value in needed:
            needed.update(value.operands, value.parts)
    graph.values = [value for value in graph.values if value in needed]
    for value in graph.values:
        for operand in dict.fromkeys(value.operands):
            operand.users.append(value)
    return graph
