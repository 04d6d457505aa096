"""Reading a traced computation: what it does, and what that costs."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from jax._src import core
from jax._src.interpreters import partial_eval

from tpuready.rehearsal.steps.cost import Cost

COLLECTIVES = ("psum", "psum_invariant", "all_gather", "all_to_all", "ppermute", "reduce_scatter")
# What makes a computation a step, and not a helper such as an initialiser; with the compiler's words for each.
WEIGHTY = {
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
    return equation.kind in WEIGHTY


def is_gradient(equation: Equation) -> bool:
    return any(type(part).__name__ == "Transform" and part.name == "transpose" for part in _scopes(equation))


def _scopes(equation: Equation) -> tuple[Any, ...]:
    return equation.eqn.source_info.name_stack.stack


def cost(equations: list[Equation], held_bytes: int) -> Cost:
    """Estimate the work of a computation whose inputs take `held_bytes`."""
    flops = elements = operations = largest = 0
    total = held_bytes
    for equation in (each for each in equations if not inner(each.eqn)):
        runs = equation.repeats * equation.copies
        results = sum(math.prod(aval.shape) for aval in equation.results)
        if terms := _terms_of_a_product(equation):
            flops += 2 * results * terms * runs
        else:
            elements += results * runs
        size = sum(map(size_of, equation.results)) * equation.copies
        operations, largest, total = operations + runs, max(largest, size), total + size
    return Cost(flops, elements, operations, largest, total)


def _terms_of_a_product(equation: Equation) -> int:
    """Return how many terms are summed for each result, or 0 for an operation that is no product."""
    eqn = equation.eqn
    if equation.kind == "dot_general":
        (contracted, _), _ = eqn.params["dimension_numbers"]
        return math.prod(eqn.invars[0].aval.shape[axis] for axis in contracted)
    if equation.kind == "conv_general_dilated":
        kernel = eqn.invars[1].aval.shape
        return math.prod(kernel) // max(1, kernel[eqn.params["dimension_numbers"].rhs_spec[0]])
    return 0
