"""Printing and summaries inside a step are allowed to run on the host."""

from tpuready.records.findings import Finding
from tpuready.repair.patch import Patch, Patches, fact
from tpuready.repair.source import names
from tpuready.repair.source.code import Code, need
from tpuready.repair.source.draft import Draft
from tpuready.rules.refusals import LOGS


def patches(code: Code, finding: Finding) -> Patches:
    only_talks = LOGS.search(fact(finding, "operation", "kind") or "")
    if only_talks and not names.calls(code, "set_soft_device_placement"):
        made, draft = need(next(iter(names.calls(code, "TPUStrategy")), None)), Draft(code)
        draft.before(code.statement(made), f"{draft.name('tensorflow.config.set_soft_device_placement', made)}(True)")
        yield Patch(draft.done(), "turned soft placement on, so that the host prints and writes summaries")
