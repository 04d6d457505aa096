"""Double precision on the line that the compiler refused becomes single precision."""

import libcst as cst

from tpuready.records.codes import Code, Facts
from tpuready.records.findings import Finding
from tpuready.repair.rewrite import Patch, Patches, rewrite
from tpuready.repair.source.code import SourceCode, need, string
from tpuready.repair.source.draft import Draft

_NARROWER = {"float64": "float32", "complex128": "complex64"}


@rewrite(Facts, Code.UNSUPPORTED_DTYPE, rank=1)
def patches(code: SourceCode, finding: Finding, facts: Facts) -> Patches:
    """Try the line alone, then its whole function, where a cast may have come earlier."""
    statement = need(code.statement_at(finding.location))
    for part in filter(None, (statement, code.function(statement))):
        draft = Draft(code)
        for attribute in code.all(cst.Attribute, part):
            if narrower := _NARROWER.get(attribute.attr.value):
                draft.replace(attribute.attr, narrower)
        for literal in code.all(cst.SimpleString, part):
            if narrower := _NARROWER.get(string(literal) or ""):
                draft.replace(literal, f"{literal.quote}{narrower}{literal.quote}")
        if (changed := draft.result()) is not code:
            yield Patch(changed, "computed in single precision", "results have about 7 digits in place of 16")
