"""What the open XLA lets through and a TPU does not. Each row says where that is recorded."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from tpuready.estimates import hlo
from tpuready.estimates.hlo import Instruction
from tpuready.records.compiling import Refusal, RefusalKind

# The custom calls that TensorFlow, JAX or XLA itself emit for a TPU.
_TPU_CALLS = re.compile(
    r"Resize(Bilinear|Nearest)(Grad)?|Qr|ProductOfElementaryHouseholderReflectors|Eigh|LuDecomposition|Cholesky"
    r"|TopK|ApproxTopK|PartialReduce|tpu_custom_call|AllocateBuffer|CreateBuffer|Pin|Unpin|LayoutConstraint"
    r"|annotate_device_placement|MoveTo(Host|Device)|Sharding|ShardingGroup|SPMD\w+|xla\.sdy\.\w+|inspect_sharding"
    r"|InspectSharding|SliceToDynamic|PadToStatic|SetBound|Dynamic(Convolution\w+|\w+SamePadding)|X64\w+"
)
_DOT_ALGORITHMS = ("", "unset", "dot_bf16_bf16_f32", "dot_bf16_bf16_f32_x3", "dot_bf16_bf16_f32_x6")
_JAX_TESTS = "JAX 0.10.2's tests"


@dataclass(frozen=True)
class Use:
    """An instruction, with the shapes of its operands."""

    instruction: Instruction
    operand_shapes: str

    def involves(self, dtype: str) -> bool:
        return f"{dtype}[" in self.instruction.shape + self.operand_shapes


@dataclass(frozen=True)
class Limit:
    """One thing that a TPU's compiler refuses."""

    applies: Callable[[Use], bool]
    kind: RefusalKind
    message: str
    """As near as is known to the compiler's own words."""
    source: str
    proven: bool = False
    """libtpu itself was seen to refuse it. The others are only doubted."""


LIMITS = (
    Limit(
        lambda use: use.instruction.opcode == "fft" and use.involves("c128"),
        "dtype",
        "Element type C128 is not supported on TPU",
        "libtpu 0.0.42.1; github.com/jax-ml/jax/issues/19769",
        proven=True,
    ),
    Limit(
        lambda use: use.involves("c128") and use.instruction.opcode not in ("parameter", "tuple", "call"),
        "dtype",
        "Element type C128 is not supported on TPU",
        f"{_JAX_TESTS}, api_test.py and lax_test.py",
    ),
    Limit(
        lambda use: use.instruction.opcode == "bitcast-convert" and use.operand_shapes.startswith("f64"),
        "dtype",
        "rewriting to not contain X64 element types is not implemented for bitcast-convert",
        "github.com/jax-ml/jax/issues/30629",
    ),
    Limit(
        lambda use: use.instruction.opcode == "dot" and use.instruction.attribute("algorithm") not in _DOT_ALGORITHMS,
        "unimplemented",
        "the algorithm {algorithm} is not supported on TPU",
        f"{_JAX_TESTS}, lax_test.py",
    ),
    Limit(
        lambda use: bool(use.instruction.target) and not _TPU_CALLS.fullmatch(use.instruction.target),
        "no-kernel",
        "Custom emitter for {target} not found",
        "github.com/jax-ml/jax/issues/38196",
    ),
)


def broken(module: hlo.Module) -> Iterator[tuple[Limit, Refusal]]:
    """Yield each limit that a module breaks, at the first instruction that does."""
    seen: set[str] = set()
    for instruction, use, callers in _uses(module, module.entry, "", set()):
        for limit in LIMITS:
            if limit.applies(use):
                message = limit.message.format(target=instruction.target, algorithm=instruction.attribute("algorithm"))
                if message + limit.source not in seen:
                    seen.add(message + limit.source)
                    names = (*hlo.labels(f"{callers}/{instruction.op_name}"), instruction.target or instruction.opcode)
                    kernel = instruction.target if limit.kind == "no-kernel" else ""
                    operation = hlo.operation_name(instruction.op_name, instruction.opcode)
                    yield limit, Refusal(limit.kind, message, names, kernel, operation, source=limit.source)
                break


def _uses(module: hlo.Module, name: str, callers: str, visited: set[str]) -> Iterator[tuple[Instruction, Use, str]]:
    """Yield the instructions that a result depends on, with the names of the calls around each."""
    visited.add(name)
    instructions = module.computations[name]
    shapes = {each.name: each.shape for each in instructions}
    for instruction in _live(instructions):
        yield instruction, Use(instruction, " ".join(shapes[each] for each in instruction.operands)), callers
        for called in re.findall(r"%([\w.-]+)", instruction.attributes):
            if called in module.computations and called not in visited:
                yield from _uses(module, called, f"{callers}/{instruction.op_name}", visited)


def _live(instructions: list[Instruction]) -> list[Instruction]:
    """TensorFlow leaves unused operations in its HLO, which no compiler holds against it."""
    needed: set[str] = set()
    for instruction in reversed(instructions):
        if instruction.is_root or instruction.name in needed or "has_side_effect=true" in instruction.attributes:
            needed.update((instruction.name, *instruction.operands))
    return [instruction for instruction in instructions if instruction.name in needed]
