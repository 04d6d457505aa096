"""The errors of XLA's open passes, turned into typed refusals. No other code reads their wording."""

import re
from collections.abc import Iterator

from tpuready.compiler.xla.conversion import dynamic_axes
from tpuready.estimates import hlo
from tpuready.records.compiling import Refusal

_PADDER = re.compile(r"UNIMPLEMENTED: .*[Dd]ynamic[ _]", re.DOTALL)
# The padder refuses these on a dynamic batch, but a TPU's compiler may turn them into other operations before it pads.
_MAY_BE_EXPANDED = re.compile(
    r' (?:fft|cholesky|triangular-solve|topk)\(|CustomCall "(?:Qr|Eigh|LuDecomposition|ProductOf|TopK|Cholesky)'
)
_CALL = re.compile(r'CustomCall "([^"]+)"')


def understood(error: str, module: hlo.Module) -> tuple[Refusal, bool]:
    """Return the refusal, and whether it is proven: only the padder is known to be the same in a TPU's compiler."""
    message = re.split(r"Suspected Python Code|=== Source Location Trace", error)[0].strip()
    names = hlo.labels(message)
    if call := _CALL.search(message):
        names = (*_calls_with_dynamic_operands(module, call[1]), call[1])
    if not _PADDER.search(message):
        return Refusal("other", message, names), False
    return Refusal("dynamic-size", message.removeprefix("UNIMPLEMENTED: "), names), not _MAY_BE_EXPANDED.search(message)


def _calls_with_dynamic_operands(module: hlo.Module, target: str) -> Iterator[str]:
    """The message names a kind of call and not the instruction, and a step may have many of that kind."""
    first_axis = 1 if target.startswith("Resize") else 0  # a resize may have a dynamic batch
    for instructions in module.computations.values():
        shapes = {each.name: each.shape for each in instructions}
        for call in (each for each in instructions if each.target == target):
            axes = (axis for operand in call.operands for axis in dynamic_axes(shapes[operand]))
            if any(axis >= first_axis for axis in axes):
                yield from hlo.labels(call.op_name)
