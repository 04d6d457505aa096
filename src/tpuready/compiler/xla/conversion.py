"""Making TensorFlow's HLO fit for the way through StableHLO, which cannot say everything about dynamic axes.

What it cannot say is written with static shapes here, and XLA infers the dynamic axes again on the other side.
"""

import re

from tpuready.estimates import hlo
from tpuready.estimates.hlo import Instruction

# What TensorFlow emits for a dynamic height or width, with the plain operation and the first operand that it takes.
# These calls would lose their windows on the way, which aborts XLA.
_DYNAMIC_CALLS = {
    "DynamicConvolutionForward": ("convolution", 0),
    "DynamicConvolutionKernelGrad": ("convolution", 0),
    "DynamicConvolutionInputGrad": ("convolution", 1),
    "DynamicReduceWindowSamePadding": ("reduce-window", 0),
    "DynamicSelectAndScatterSamePadding": ("select-and-scatter", 0),
}
_DIMS = re.compile(r"(?<=\[)[^\]]*")
_ONLY_FOR_CALLS = re.compile(r", (?:padding_type|custom_call_target|api_version)=[^,]+")
_UNPARSABLE = ", api_version=API_VERSION_UNSPECIFIED"


def expressible(text: str, keeps_dynamic_reshapes: bool = True) -> str:
    """Return HLO text that means the same to XLA's padder, and survives a conversion to StableHLO and back."""
    text = text.replace(_UNPARSABLE, "")
    if "<=" not in text:
        return text
    rewriter = _Rewriter(keeps_dynamic_reshapes)
    for line in text.splitlines():
        rewriter.add(line)
    return "\n".join(rewriter.lines)


def dynamic_axes(shape: str) -> dict[int, int]:
    """Return the dynamic axes of an array's shape, each with its bound."""
    dims = _DIMS.findall(shape)[0].split(",") if not shape.startswith("(") else []
    return {axis: int(size[2:]) for axis, size in enumerate(dims) if size.startswith("<=")}


def _static(shape: str) -> str:
    return shape.replace("<=", "")


def _with_size(shape: str, axis: int, size: str) -> str:
    dims = _DIMS.findall(shape)[0].split(",")
    dims[axis] = size
    return _DIMS.sub(",".join(dims), shape, count=1)


class _Rewriter:
    def __init__(self, keeps_dynamic_reshapes: bool) -> None:
        self.lines: list[str] = []
        self._keeps_dynamic_reshapes = keeps_dynamic_reshapes
        self._shapes: dict[str, str] = {}

    def add(self, line: str) -> None:
        if instruction := hlo.parse_instruction(line):
            self._shapes[instruction.name] = instruction.shape
            if result := self._rewritten(instruction):
                root = "ROOT " if instruction.is_root else ""
                line = f"  {root}%{instruction.name} = {instruction.shape} convert(%{result})"
        self.lines.append(line)

    def _rewritten(self, instruction: Instruction) -> str | None:
        """Add lines that compute an instruction in another way if it needs that, and return their result's name."""
        is_dynamic = "<=" in instruction.shape
        if instruction.target in _DYNAMIC_CALLS:
            opcode, first = _DYNAMIC_CALLS[instruction.target]
            return self._at_the_bounds(instruction, opcode, instruction.operands[first:], _plain(instruction))
        if instruction.opcode == "dynamic-reshape" and not (is_dynamic and self._keeps_dynamic_reshapes):
            # It would come back as a plain reshape, which XLA may reject.
            return self._at_the_bounds(instruction, "reshape", instruction.operands[:1], "")
        if instruction.opcode in ("broadcast", "reshape") and is_dynamic:
            # StableHLO allows these only one dynamic axis.
            shape = _static(instruction.shape)
            return self._emit(instruction, shape, instruction.opcode, instruction.operands, instruction.attributes)
        return None

    def _at_the_bounds(self, instruction: Instruction, opcode: str, operands: list[str], attributes: str) -> str:
        """Do an operation on static operands, and give its result sizes that XLA cannot see through."""
        static_operands = [self._made_static(instruction, operand) for operand in operands]
        shape = _static(instruction.shape)
        result = self._emit(instruction, shape, opcode, static_operands, attributes)
        for axis, bound in dynamic_axes(instruction.shape).items():
            hidden = self._emit(instruction, "s32[]", "opt-barrier", [self._constant(instruction, bound)])
            shape = _with_size(shape, axis, f"<={bound}")
            result = self._emit(instruction, shape, "set-dimension-size", [result, hidden], f", dimensions={{{axis}}}")
        return result

    def _made_static(self, instruction: Instruction, operand: str) -> str:
        shape = self._shapes[operand]
        for axis, bound in dynamic_axes(shape).items():
            shape = _with_size(shape, axis, str(bound))
            operands = [operand, self._constant(instruction, bound)]
            operand = self._emit(instruction, shape, "set-dimension-size", operands, f", dimensions={{{axis}}}")
        return operand

    def _constant(self, instruction: Instruction, number: int) -> str:
        name = f"{instruction.name}.{len(self.lines)}"
        self.lines.append(f"  %{name} = s32[] constant({number})")
        return name

    def _emit(self, original: Instruction, shape: str, opcode: str, operands: list[str], attributes: str = "") -> str:
        name = f"{original.name}.{len(self.lines)}"
        listed = ", ".join(f"%{operand}" for operand in operands)
        metadata = f', metadata={{op_name="{original.op_name}"}}'
        self.lines.append(f"  %{name} = {shape} {opcode}({listed}){attributes}{metadata}")
        return name


def _plain(call: Instruction) -> str:
    """Return a dynamic call's attributes as those of the plain operation."""
    called = call.called("called_computations")
    roles = ("to_apply",) if len(called) == 1 else ("select", "scatter")
    attributes = re.sub(r", called_computations=\{[^}]*\}", "", _ONLY_FOR_CALLS.sub("", call.attributes))
    return attributes + "".join(f", {role}=%{name}" for role, name in zip(roles, called, strict=False))
