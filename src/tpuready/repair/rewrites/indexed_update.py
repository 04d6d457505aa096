"""`jax.ops.index_update(x, index, y)` and its kin become `x.at[index].set(y)`."""

import libcst as cst

from tpuready.records.codes import Code, RemovedName
from tpuready.records.findings import Finding
from tpuready.repair.rewrite import Patch, Patches, rewrite
from tpuready.repair.source import names
from tpuready.repair.source.code import SourceCode, Unfit, argument, first_of, need
from tpuready.repair.source.draft import Draft

_METHODS = {f"jax.ops.index_{old}": old for old in ("add", "mul", "min", "max")} | {"jax.ops.index_update": "set"}


@rewrite(RemovedName, Code.REMOVED_API)
def patches(code: SourceCode, finding: Finding, facts: RemovedName) -> Patches:
    if facts.name not in _METHODS:
        return
    found = (call for call in code.at(finding.location, cst.Call) if names.dotted(code, call) == facts.name)
    call, draft = first_of(found), Draft(code)
    if len(call.args) != 3:
        raise Unfit
    array, index, value = (need(argument(call, at, keyword)) for at, keyword in enumerate(("x", "idx", "y")))
    where = code.text(index, parentheses=True)
    if isinstance(index, cst.Subscript) and names.dotted(code, index.value) in ("jax.ops.index", "jax.numpy.index_exp"):
        where = code.source[code.span(index.lbracket)[1] : code.span(index.rbracket)[0]]
    # The old functions took NumPy's arrays too, which have no `.at`.
    start = f"{draft.name('jax.numpy.asarray', call)}({code.text(array, parentheses=True)})"
    method = _METHODS[facts.name].replace("mul", "multiply")
    draft.replace(call, f"{start}.at[{where}].{method}({code.text(value, parentheses=True)})")
    yield Patch(draft.done(), f"wrote `.at[...].{method}`")
