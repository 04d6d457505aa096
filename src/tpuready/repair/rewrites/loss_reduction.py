"""A Keras 2 loss object that averages by itself gives one loss a row, and the step averages over the global batch."""

import libcst as cst

from tpuready.records.codes import Code, Facts
from tpuready.records.findings import Finding
from tpuready.repair.rewrite import Patch, Patches, rewrite
from tpuready.repair.source import flow, names
from tpuready.repair.source.code import SourceCode, Unfit, argument, last_name
from tpuready.repair.source.draft import Draft


@rewrite(Facts, Code.LOSS_REDUCTION)
def patches(code: SourceCode, finding: Finding, facts: Facts) -> Patches:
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
                average, reshape = (draft.name(f"tensorflow.{n}", use) for n in ("nn.compute_average_loss", "reshape"))
                # Flattened, so that a loss for each pixel or word is still averaged over those.
                draft.wrap(parent, f"{average}({reshape}(", ", [-1]))")
    yield Patch(draft.done(), "averaged the loss over the global batch, as one core would", risks=(Code.LOSS_SCALING,))


def _averages(code: SourceCode, made: cst.Call) -> bool:
    reduction = argument(made, None, "reduction")
    setting = code.plain(reduction).lower().strip("\"'") if reduction else "auto"
    bases = [base.value for owner in names.classes(code, made.func) for base in owner.bases]
    is_loss = any(names.api(code, each).startswith("keras.losses.") for each in (made, *bases))
    return is_loss and setting.endswith(("auto", "sum_over_batch_size"))
