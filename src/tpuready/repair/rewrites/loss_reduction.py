"""A Keras 2 loss object that averages by itself gives one loss a row, and the step averages over the global batch."""

import contextlib
from dataclasses import replace

import libcst as cst

from tpuready.records.codes import Code, Facts
from tpuready.records.findings import Finding
from tpuready.repair import proofs
from tpuready.repair.rewrite import Measured, Patch, Patches, rewrite
from tpuready.repair.source import flow, names, whole_batch
from tpuready.repair.source.code import SourceCode, Unfit, argument, last_name
from tpuready.repair.source.draft import Draft
from tpuready.repair.source.places import frames

_SUMMARY = "averaged the loss over the global batch, as one core would"


@rewrite(Facts, Code.LOSS_REDUCTION)
def patches(code: SourceCode, finding: Finding, facts: Facts) -> Patches:
    """Each core's loss becomes its share. Where the program logs it as it is, only the gradient gets the share."""
    shares = _averaged(code, finding, "nn.compute_average_loss").done()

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
    draft = _averaged(code, finding, "reduce_mean")
    functions = filter(None, map(code.function, filter(None, map(code.statement_at, frames(finding)))))
    for gradient in dict.fromkeys(call for each in functions for call in names.calls(code, "gradient", within=each)):
        whole_batch.divide_for_gradient(draft, gradient)
    return draft.done()


def _averaged(code: SourceCode, finding: Finding, average: str) -> Draft:
    found = (made for call in code.at(finding.location, cst.Call) for made in names.origins(code, call.func))
    draft = Draft(code)
    for made in dict.fromkeys(each for each in found if isinstance(each, cst.Call) and _averages(code, each)):
        draft.set_argument(made, None, "reduction", code.quoted("none"))
        for use in flow.onwards(code, made):
            parent, outer = code.parent(use), code.parent(code.parent(use))
            if made not in names.origins(code, use):
                continue
            if isinstance(outer, cst.Call) and last_name(outer) == "compile" and not names.functions(code, outer.func):
                raise Unfit  # Keras's own loop would get the other reduction as well
            if isinstance(parent, cst.Call) and parent.func is use:
                outside, reshape = (draft.name(f"tensorflow.{name}", use) for name in (average, "reshape"))
                # Flattened, so that a loss for each pixel or word is still averaged over those.
                draft.wrap(parent, f"{outside}({reshape}(", ", [-1]))")
    return draft


def _averages(code: SourceCode, made: cst.Call) -> bool:
    reduction = argument(made, None, "reduction")
    setting = code.plain(reduction).lower().strip("\"'") if reduction else "auto"
    bases = [base.value for owner in names.classes(code, made.func) for base in owner.bases]
    is_loss = any(names.api(code, each).startswith("keras.losses.") for each in (made, *bases))
    return is_loss and setting.endswith(("auto", "sum_over_batch_size"))
