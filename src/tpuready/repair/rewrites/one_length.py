"""Sequences that are padded to each batch's longest are padded to the longest of all."""

import libcst as cst

from tpuready.records.codes import Code, Facts
from tpuready.records.findings import Finding
from tpuready.repair.rewrite import Patch, Patches, rewrite
from tpuready.repair.source import flow, names
from tpuready.repair.source.code import SourceCode, argument
from tpuready.repair.source.draft import Draft


@rewrite(Facts, Code.RECOMPILATION)
def patches(code: SourceCode, finding: Finding, facts: Facts) -> Patches:
    found = [call for call in names.calls(code, "pad_sequences") if not argument(call, 1, "maxlen")]
    marked = [call for call in found if code.row(finding.location) in code.rows(call)]
    for call in marked or (found if len(found) == 1 else []):
        given = argument(call, 0, "sequences")
        parts = names.origins(code, given) if given else []
        # Only a slice shows which sequences there are in all; a length from a sample could cut some short.
        if (
            len(parts) == 1
            and isinstance(parts[0], cst.Subscript)
            and isinstance(parts[0].value, cst.Name | cst.Attribute)
        ):
            draft = Draft(code)
            if not _only_trains(code, call):
                return
            draft.set_argument(call, None, "maxlen", f"max(map(len, {code.text(parts[0].value)}))")
            yield Patch(draft.done(), "padded every batch to the longest sequence", "short batches get more padding")


def _only_trains(code: SourceCode, call: cst.Call) -> bool:
    owner = code.enclosing(call, cst.ClassDef) or code.function(call)
    makers = names.calls(code, owner.name.value) if owner else []
    return bool(makers) and not any(flow.evaluates(code, each) for each in makers)
