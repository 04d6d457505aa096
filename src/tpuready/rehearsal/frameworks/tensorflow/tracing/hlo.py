"""Finishing a lowered step: the TPU's resize calls and random generator, stable names, and what the step costs."""

import functools
import math
from collections.abc import Iterator
from typing import Any

from tpuready.compiler.xla import passes
from tpuready.estimates import counting, graph, hlo
from tpuready.records.observations import Operation
from tpuready.records.tensors import TensorInfo
from tpuready.rehearsal.frameworks.tensorflow import internals
from tpuready.rehearsal.frameworks.tensorflow.tracing import sites
from tpuready.rehearsal.steps.call import CannotRun
from tpuready.rehearsal.steps.cost import Cost, largest

MARK = "tpuready:"
_VIEWS = {"broadcast", "reshape", "tuple", "get-tuple-element", "set-dimension-size", "call", "copy", "constant"}
_KINDS = {"F": "float", "BF": "bfloat", "S": "int", "U": "uint", "C": "complex"}


class Program:
    """An HLO module whose bytes depend only on what it computes."""

    def __init__(self, code: bytes, index: sites.Index) -> None:
        self._module = module = internals.HloModuleProto.FromString(code)
        _renumber(module)
        self._by_id = {instruction.id: instruction for instruction in self._instructions()}
        for computation in module.computations:
            self._resolve_resizes(computation)
        for instruction in self._instructions():
            if instruction.rng_algorithm == internals.RNG_THREE_FRY:
                instruction.rng_algorithm = internals.RNG_DEFAULT
        self.operations, self.largest = self._rename(index)
        self.code: bytes = module.SerializeToString(deterministic=True)
        result = module.host_program_shape.result
        self.output_shapes = [tuple(shape.dimensions) for shape in result.tuple_shapes or [result]]

    @functools.cached_property
    def cost(self) -> Cost:
        """One core's work."""
        try:
            text = passes.text_of(self.code)
        except passes.XlaError:
            raise CannotRun("a step was not run, since jaxlib cannot read it to tell its cost") from None
        return Cost.of(list(counting.counts(graph.build(hlo.parse(text)), {})))

    def _instructions(self) -> Iterator[Any]:
        for computation in self._module.computations:
            yield from computation.instructions

    def _resolve_resizes(self, computation: Any) -> None:
        """Turn each marked pad into what the TPU's kernel emits."""
        for pad in computation.instructions:
            marker = self._by_id[pad.operand_ids[1]] if pad.opcode == "pad" else None
            if marker is None or not marker.custom_call_target.startswith(MARK):
                continue
            images, target = self._by_id[marker.operand_ids[0]], marker.custom_call_target.removeprefix(MARK)
            before, after = images.shape.dimensions[1:3], pad.shape.dimensions[1:3]
            pad.shape.is_dynamic_dimension[1:3] = [False, False]
            if before == after:
                _become(pad, "convert", images.id)
                pad.shape.is_dynamic_dimension[:] = images.shape.is_dynamic_dimension
            elif list(before) != [1, 1] or target.endswith("Grad"):
                _become(pad, "custom-call", images.id, marker)
                pad.custom_call_target = target
                if target.endswith("Grad") and all(old // new > 3 for old, new in zip(before, after, strict=True)):
                    # A large gradient is resized along one axis at a time; the marker becomes the first half.
                    marker.shape.CopyFrom(pad.shape)
                    marker.shape.dimensions[1] = before[0]
                    marker.custom_call_target = target
                    pad.operand_ids[:] = [marker.id]
        for marker in computation.instructions:
            if marker.custom_call_target.startswith(MARK):
                _become_zero(marker)

    def _rename(self, index: sites.Index) -> tuple[tuple[Operation, ...], tuple[Operation, ...]]:
        """Replace names and stack traces, which differ between runs, by numbers that lead to the user's lines."""
        module = self._module
        names: dict[tuple[str, sites.Site], list[str]] = {}
        tensors = []
        for instruction in self._instructions():
            kind, site = instruction.metadata.op_type, index[instruction.metadata.op_name]
            if instruction.opcode == "custom-call":
                kind = instruction.custom_call_target
            known = names.setdefault((kind, site), [f"op{len(names)}"])
            if (word := instruction.custom_call_target or instruction.opcode) not in known:
                known.append(word)
            if site.location and instruction.opcode not in _VIEWS and instruction.shape.dimensions:
                size = _bytes(instruction.shape)
                tensors.append(Operation(kind, site.location, site.layer, _info(instruction.shape), size))
            instruction.ClearField("metadata")
            instruction.metadata.op_name = known[0]
            instruction.name = f"{known[0]}.{instruction.id}"
        for computation in module.computations:
            computation.name = f"computation.{computation.id}"
            del computation.program_shape.parameter_names[:]
            computation.program_shape.parameter_names.extend("p" for _ in computation.program_shape.parameters)
        module.name, module.id = "step", 0
        module.entry_computation_name = f"computation.{module.entry_computation_id}"
        module.host_program_shape.parameter_names[:] = ["p"] * len(module.host_program_shape.parameters)
        module.ClearField("stack_frame_index")
        operations = (Operation(kind, at.location, at.layer, names=tuple(known)) for (kind, at), known in names.items())
        return tuple(operations), largest(tensors)


def _renumber(module: Any) -> None:
    """Count computations and instructions from 1: older compilers refuse the 64-bit numbers of newer TensorFlow."""
    computations = {computation.id: number for number, computation in enumerate(module.computations, 1)}
    count = len(computations)
    for computation in module.computations:
        numbers = {each.id & 0xFFFFFFFF: number for number, each in enumerate(computation.instructions, count + 1)}
        count += len(numbers)
        for each in computation.instructions:
            each.id = numbers[each.id & 0xFFFFFFFF]
            for references in (each.operand_ids, each.control_predecessor_ids):
                references[:] = [numbers[reference & 0xFFFFFFFF] for reference in references]
            each.called_computation_ids[:] = [computations[called] for called in each.called_computation_ids]
        computation.id, computation.root_id = computations[computation.id], numbers[computation.root_id & 0xFFFFFFFF]
    module.entry_computation_id = computations[module.entry_computation_id]


def _become(instruction: Any, opcode: str, operand: int | None, like: Any = None) -> None:
    changed = internals.HloInstructionProto()
    if like is not None:
        changed.CopyFrom(like)
    changed.id, changed.opcode = instruction.id, opcode
    changed.operand_ids[:] = [] if operand is None else [operand]
    changed.shape.CopyFrom(instruction.shape)
    changed.metadata.CopyFrom(instruction.metadata)
    instruction.CopyFrom(changed)


def _become_zero(instruction: Any) -> None:
    _become(instruction, "constant", None)
    literal, name = instruction.literal, internals.PrimitiveType.Name(instruction.shape.element_type)
    literal.shape.CopyFrom(instruction.shape)
    values = getattr(literal, f"{name.lower()}s")
    if isinstance(values, bytes):
        setattr(literal, f"{name.lower()}s", bytes(_bytes(instruction.shape)))
    else:
        values.append(0)


def _type(shape: Any) -> tuple[str, int]:
    name = internals.PrimitiveType.Name(shape.element_type)
    kind = name.rstrip("0123456789")
    bits = int(name[len(kind) :] or 8)
    return (f"{_KINDS[kind]}{bits}", bits) if kind in _KINDS else ("bool" if name == "PRED" else name.lower(), 8)


def _bytes(shape: Any) -> int:
    return math.prod(shape.dimensions) * _type(shape)[1] // 8


def _info(shape: Any) -> TensorInfo:
    return TensorInfo(tuple(shape.dimensions), _type(shape)[0])
