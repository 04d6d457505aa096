"""Printing and summaries inside a step are allowed to run on the host."""

from tpuready.records.codes import Code, RefusedOperation
from tpuready.records.findings import Finding
from tpuready.repair.rewrite import Patch, Patches, rewrite
from tpuready.repair.source import names
from tpuready.repair.source.code import SourceCode, first_of
from tpuready.repair.source.draft import Draft


@rewrite(RefusedOperation, Code.UNSUPPORTED_OP, Code.UNSUPPORTED_DTYPE)
def patches(code: SourceCode, finding: Finding, facts: RefusedOperation) -> Patches:
    if facts.only_logs and not names.calls(code, "set_soft_device_placement"):
        made, draft = first_of(names.calls(code, "TPUStrategy")), Draft(code)
        draft.before(code.statement(made), f"{draft.name('tensorflow.config.set_soft_device_placement', made)}(True)")
        yield Patch(draft.done(), "turned soft placement on, so that the host prints and writes summaries")
