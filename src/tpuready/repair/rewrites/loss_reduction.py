"""A Keras 2 loss object that averages by itself gives one loss a row, and the step averages over the global batch."""

import contextlib
from dataclasses import replace

import libcst as cst

from tpuready.records.codes import Code, Facts
from tpuready.records.findings import Finding
from tpuready.repair import proofs
from tpuready.repair.rewrite import Measured, Patch, Patches, rewrite
from tpuready.repair.source import loss_objects, names, whole_batch
from tpuready.repair.source.code import SourceCode, Unfit
from tpuready.repair.source.draft import Draft
from tpuready.repair.source.places import frames

_SUMMARY = "averaged the loss over the global batch, as one core would"


@rewrite(Facts, Code.LOSS_REDUCTION)
def patches(code: SourceCode, finding: Finding, facts: Facts) -> Patches:
    """Each core's loss becomes its share. Where the program logs it as it is, only the gradient gets the share."""
    shares = _averaged(code, finding, over_all_cores=True).done()

    def patch(edited: SourceCode) -> Patch:
        proof = replace(proofs.as_on_one_core(code, edited, finding), revise=lambda measured: revise(edited, measured))
        return Patch(edited, _SUMMARY, proof=proof)

    def revise(tried: SourceCode, measured: Measured) -> Patch:
        if tried is shares and measured.comparison and measured.comparison.changes():
            with contextlib.suppress(Unfit):
                return patch(_with_shared_gradients(code, finding))
        return patch(tried)

    yield patch(shares)


def _with_shared_gradients(code: SourceCode, finding: Finding) -> SourceCode:
    draft = _averaged(code, finding, over_all_cores=False)
    functions = filter(None, map(code.function, filter(None, map(code.statement_at, frames(finding)))))
    for gradient in dict.fromkeys(call for each in functions for call in names.calls(code, "gradient", within=each)):
        whole_batch.divide_for_gradient(draft, gradient)
    return draft.done()


def _averaged(code: SourceCode, finding: Finding, over_all_cores: bool) -> Draft:
    draft = Draft(code)
    loss_objects.average_by_hand(
        draft, loss_objects.averaging(code, code.at(finding.location, cst.Call)), over_all_cores
    )
    return draft
