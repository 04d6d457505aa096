"""Reading a traced computation: what it does, what that costs, and which of the user's lines asked for each part."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from jax._src import core
from jax._src.interpreters import partial_eval

from tpuready.records.findings import Location, TensorInfo
from tpuready.records.observations import Operation
from tpuready.rehearsal import frames
from tpuready.rehearsal.cost import Cost

COLLECTIVES = ("psum", "psum_invariant", "all_gather", "all_to_all", "ppermute", "reduce_scatter")
# What makes a computation a step, and not a helper such as an initialiser; with the compiler's words for each.
_WEIGHTY = {
    "dot_general": ("dot",),
    "ragged_dot_general": ("ragged-dot",),
    "conv_general_dilated": ("convolution",),
    "fft": ("fft", "FFT"),
    "pallas_call": ("Mosaic", "tpu_custom_call"),
    "cholesky": ("Cholesky",),
    "triangular_solve": ("triangular-solve", "TriangularSolve"),
    "lu": ("LuDecomposition",),
    "qr": ("Qr",),
    "eigh": ("Eigh",),
    **dict.fromkeys(("svd", "eig", "schur", "hessenberg", "tridiagonal", "ffi_call"), ()),
    **dict.fromkeys(COLLECTIVES, ()),
    **dict.fromkeys(("pure_callback", "io_callback"), ()),
}
_WIDE_TYPES = {"complex128": "c128", "float64": "f64", "int64": "s64", "uint64": "u64"}
_FLOPS_OF_A_LAUNCH = 1000
_FLOPS_OF_AN_ELEMENT = 4
_LAYER_SCOPE = re.compile(r"tpuready_layer_(\d+)")

layers: dict[tuple[str, Location | None], int] = {}
"""The kinds of layer and the lines that made them, each with the number in its scope's name."""


def layer_scope(kind: str, made_at: Location | None) -> str:
    """Return the name of the scope that a layer's operations are traced in."""
    return f"tpuready_layer_{layers.setdefault((kind, made_at), len(layers))}"


def site(name_stack: Any, traceback: Any) -> tuple[Location | None, str]:
    """Return the user's line and the layer behind an operation, as far as its own computation tells."""
    codes, instructions = traceback.raw_frames() if traceback else ((), ())
    for code, instruction in zip(codes, instructions, strict=True):
        if code.co_filename in frames.sources:
            return frames.locate_code(code.co_filename, code, instruction), ""
        if code.co_name == "_in_layer_scope" and (numbers := _LAYER_SCOPE.findall(str(name_stack))):
            kind, made_at = list(layers)[int(numbers[-1])]
            if made_at:
                return made_at, kind
        # JAX keeps one trace of a function for all callers, so frames beyond it may be another caller's.
        if code.co_name.startswith("trace_to_jaxpr") and "nounits" not in code.co_name:
            break
    return None, ""


@dataclass(frozen=True)
class Equation:
    """One operation, at any depth."""

    eqn: Any
    outer: "Equation | None" = None
    repeats: int = 1
    """How often the loops around it run it."""
    copies: int = 1
    """Above 1, its shapes are those of one core, and so many cores run it."""

    @property
    def kind(self) -> str:
        return self.eqn.primitive.name

    @property
    def results(self) -> list[Any]:
        return [var.aval for var in self.eqn.outvars if isinstance(var.aval, core.ShapedArray)]

    def site(self) -> tuple[Location | None, str]:
        """Return the user's line, and the layer whose own code made the operation, if one did."""
        location, layer = site(self.eqn.source_info.name_stack, self.eqn.source_info.traceback)
        return self.outer.site() if location is None and self.outer else (location, layer)

    def operation(self, aval: Any = None) -> Operation:
        """Describe the operation, with one of its results."""
        location, layer = self.site()
        kind = self.eqn.params.get("target_name", self.kind)
        wide = (_WIDE_TYPES.get(each.dtype.name) for each in self.results)
        own = (kind, *_WEIGHTY[self.kind]) if self.kind in _WEIGHTY else ("",)
        info = None if aval is None else TensorInfo(tuple(aval.shape), aval.dtype.name)
        return Operation(kind, location, layer, info, 0 if aval is None else size_of(aval), (*own, *filter(None, wide)))


def size_of(aval: Any) -> int:
    """Return an array's bytes."""
    return math.prod(aval.shape) * aval.dtype.itemsize


def inner(eqn: Any) -> list[Any]:
    """Return the computations that an operation calls. A hand-written kernel is one operation."""
    return [] if eqn.primitive.name == "pallas_call" else list(core.jaxprs_in_params(eqn.params))


def live(closed: Any) -> Any:
    """Return a computation without the operations that no result depends on, and with all its inputs."""
    return partial_eval.dce_jaxpr(closed.jaxpr, [True] * len(closed.jaxpr.outvars), instantiate=True)[0]


def walk(jaxpr: Any, outer: Equation | None = None, repeats: int = 1, copies: int = 1) -> Iterator[Equation]:
    """Yield every operation, each before those that it calls."""
    for eqn in jaxpr.eqns:
        yield (equation := Equation(eqn, outer, repeats, copies))
        turns = eqn.params["length"] if equation.kind == "scan" else 1
        cores = eqn.params["mesh"].size if equation.kind == "shard_map" else copies
        for called in inner(eqn):
            yield from walk(called, equation, repeats * turns, cores)


def is_weighty(equation: Equation) -> bool:
    return equation.kind in _WEIGHTY


def is_gradient(equation: Equation) -> bool:
    return any(type(part).__name__ == "Transform" and part.name == "transpose" for part in _scopes(equation))


def _scopes(equation: Equation) -> tuple[Any, ...]:
    return equation.eqn.source_info.name_stack.stack


def distinctive(equations: list[Equation]) -> tuple[Operation, ...]:
    """Return the operations that the compiler may name in a refusal, the weighty ones first."""
    named = (each for each in equations if is_weighty(each) or any(a.dtype.name in _WIDE_TYPES for a in each.results))
    ordered = sorted((each for each in named if not inner(each.eqn)), key=lambda each: not is_weighty(each))
    return tuple(dict.fromkeys(each.operation() for each in ordered))


def cost(equations: list[Equation], held_bytes: int) -> Cost:
    """Estimate the work of all cores together, given the bytes that their inputs take."""
    flops, largest, total = 0, 0, held_bytes
    for equation in equations:
        if not inner(equation.eqn):
            size = sum(map(size_of, equation.results)) * equation.copies
            flops += (_flops(equation) + _FLOPS_OF_A_LAUNCH) * equation.repeats * equation.copies
            largest, total = max(largest, size), total + size
    return Cost(flops, largest, total)


def _flops(equation: Equation) -> int:
    eqn, elements = equation.eqn, sum(math.prod(aval.shape) for aval in equation.results)
    if equation.kind == "dot_general":
        (contracted, _), _ = eqn.params["dimension_numbers"]
        return 2 * elements * math.prod(eqn.invars[0].aval.shape[axis] for axis in contracted)
    if equation.kind == "conv_general_dilated":
        kernel = eqn.invars[1].aval.shape
        return 2 * elements * math.prod(kernel) // max(1, kernel[eqn.params["dimension_numbers"].rhs_spec[0]])
    return _FLOPS_OF_AN_ELEMENT * elements
