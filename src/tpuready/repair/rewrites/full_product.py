"""A product that the TPU's rounding spoils is computed in full float32."""

import libcst as cst

from tpuready.records.codes import Code
from tpuready.records.findings import Finding
from tpuready.records.location import Location
from tpuready.records.numbers import RoundedProduct
from tpuready.repair.rewrite import Patch, Patches, rewrite
from tpuready.repair.source import names
from tpuready.repair.source.code import SourceCode, last_name, need
from tpuready.repair.source.draft import Draft

_WITH_PRECISION = {
    *("matmul", "dot", "dot_general", "einsum", "inner", "tensordot", "multi_dot", "batch_matmul"),
    *("conv", "conv_general_dilated", "conv_transpose", "convolve", "convolve2d", "correlate", "correlate2d"),
}


@rewrite(RoundedProduct, Code.MATMUL_PRECISION)
def patches(code: SourceCode, finding: Finding, facts: RoundedProduct) -> Patches:
    """Try the products of the line alone, which leaves all others fast, and then the setting for all."""
    top = code.statements(need(code.statement_at(finding.location)))[-1]
    draft, highest = Draft(code), code.quoted("highest")
    # The settings count when a step is first run, which is after the definition of what it calls.
    if facts.step and facts.step.framework == "TensorFlow":
        switch = draft.name("tensorflow.config.experimental.enable_tensor_float_32_execution", top)
        draft.before(top, f"{switch}(False)\n")
    else:
        if (changed := _on_the_line(code, finding.location, highest)) is not code:
            yield Patch(changed, "computed the product in full float32")
        setting = code.quoted("jax_default_matmul_precision")
        draft.before(top, f"{draft.name('jax.config.update', top)}({setting}, {highest})\n")
    yield Patch(draft.done(), "computed all products in full float32, which is slower on a TPU")


def _on_the_line(code: SourceCode, line: Location, precision: str) -> SourceCode:
    draft = Draft(code)
    for call in code.at(line, cst.Call):
        if last_name(call) in _WITH_PRECISION and names.dotted(code, call).startswith("jax."):
            draft.set_argument(call, None, "precision", precision)
    for operation in code.at(line, cst.BinaryOperation):
        if isinstance(operation.operator, cst.MatrixMultiply):
            _call_matmul(draft, operation, precision)
    return draft.result()


def _call_matmul(draft: Draft, product: cst.BinaryOperation, precision: str) -> None:
    code = draft.code
    (start, left_end), (right_start, end) = (
        code.span(side, parentheses=True) for side in (product.left, product.right)
    )
    between = code.source[left_end:right_start]
    draft.splice(start, start, f"{draft.name('jax.numpy.matmul', product)}(")
    draft.splice(left_end, right_start, "," + between.replace("@", "", 1) if "\n" in between else ", ")
    draft.splice(end, end, f", precision={precision})")
