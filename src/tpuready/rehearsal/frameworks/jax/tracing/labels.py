"""Inputs that a step uses as labels or ids. JAX raises nothing for one out of range, so the inputs are looked at."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from tpuready.records.location import Location
from tpuready.records.observations import OutOfRange, StepInfo
from tpuready.rehearsal import tensors
from tpuready.rehearsal.frameworks.jax import internals
from tpuready.rehearsal.frameworks.jax.tracing import equations
from tpuready.rehearsal.frameworks.jax.tracing.equations import Equation
from tpuready.rehearsal.frameworks.jax.tracing.sites import Sites

_KEEP_VALUES = {
    *("convert_element_type", "reshape", "squeeze", "broadcast_in_dim", "transpose", "copy", "stop_gradient"),
    *("sharding_constraint", "reshard", "pvary"),
}
_COMPARISONS = {"eq", "ne", "lt", "le", "gt", "ge"}


@dataclass(frozen=True)
class _Use:
    position: int
    kind: Literal["label", "id"]
    limit: int
    location: Location | None


class Uses:
    """How a computation uses the inputs at some positions, which are given by their variables."""

    def __init__(self, sites: Sites, jaxpr: Any, inputs: dict[Any, int]) -> None:
        self._sites = sites
        self._found: list[_Use] = []
        self._compared: dict[int, set[float]] = {}
        """The constants that each input is compared with; one that is out of range marks rows to be masked."""
        self._follow(jaxpr, dict(inputs), None)

    def out_of_range(self, step: StepInfo, leaves: Sequence[Any], negatives_too: bool) -> Iterator[OutOfRange]:
        """Yield each use that these inputs have no class or row for."""
        for use in dict.fromkeys(self._found):
            values = tensors.numbers(leaves[use.position])
            if values is None or not values.size or not tensors.is_finite(values):
                continue
            low, high, marks = int(np.min(values)), int(np.max(values)), self._compared.get(use.position, ())
            too_high = high >= use.limit and not any(mark >= use.limit - 1 for mark in marks)
            if too_high or (low < 0 and negatives_too and use.kind == "label" and not marks):
                yield OutOfRange(step, use.kind, low, high, use.limit, use.location)

    def _follow(self, jaxpr: Any, known: dict[Any, int], outer: Equation | None) -> list[int | None]:
        """Return the input, if any, that each result still equals."""

        def source(atom: Any) -> int | None:
            return None if isinstance(atom, internals.Literal) else known.get(atom)

        shifted: dict[int, int] = {}
        for eqn in jaxpr.eqns:
            sources = [source(atom) for atom in eqn.invars]
            if (position := next((each for each in sources if each is not None), None)) is None:
                continue
            equation, results = Equation(eqn, outer), []
            kind, called = equation.kind, equations.inner(eqn)
            if kind in _KEEP_VALUES:
                results = sources[:1]
            elif kind == "add":
                shifted[id(eqn.outvars[0])] = position
            elif kind == "select_n" or eqn.params.get("name") == internals.WHERE:
                # Indexing counts a negative index from the end, which leaves the others as they are.
                results = [position if any(shifted.get(id(atom)) == position for atom in eqn.invars) else None]
            elif kind in _COMPARISONS:
                constants = (atom.val for atom in eqn.invars if isinstance(atom, internals.Literal))
                self._compared.setdefault(position, set()).update(float(each) for each in constants if each != 0)
            elif kind == "gather" and sources[1] is not None:
                self._gather(equation, sources[1])
            elif eqn.params.get("name") == internals.ONE_HOT:
                iota = next(each.eqn.params for each in equations.walk(called[0]) if each.kind == "iota")
                self._found.append(
                    _Use(position, "label", iota["shape"][iota["dimension"]], self._sites.of(equation)[0])
                )
            elif len(called) == 1 and len(called[0].invars) == len(sources):
                passed = {var: at for var, at in zip(called[0].invars, sources, strict=True) if at is not None}
                results = self._follow(called[0], passed, equation)
            known.update({var: at for var, at in zip(eqn.outvars, results, strict=False) if at is not None})
        return [source(atom) for atom in jaxpr.outvars]

    def _gather(self, equation: Equation, position: int) -> None:
        eqn = equation.eqn
        numbers = eqn.params["dimension_numbers"]
        if len(numbers.start_index_map) == 1 and eqn.params["mode"].name != "CLIP":
            limit = eqn.invars[0].aval.shape[numbers.start_index_map[0]]
            self._found.append(
                _Use(position, "id" if numbers.offset_dims else "label", limit, self._sites.of(equation)[0])
            )
