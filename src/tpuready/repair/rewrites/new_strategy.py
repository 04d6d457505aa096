"""A TensorFlow program that never asks for a TPU gets a TPUStrategy."""

import libcst as cst

from tpuready.records.codes import Code, HostTraining
from tpuready.records.findings import Finding
from tpuready.repair.rewrite import Patch, Patches, rewrite
from tpuready.repair.source import building, flow, names, strategy
from tpuready.repair.source.code import SourceCode, first_of, last_name, receiver, sole
from tpuready.repair.source.draft import Draft
from tpuready.repair.source.places import frames

_OTHERS = ("MirroredStrategy", "OneDeviceStrategy", "get_strategy")
_UPDATES = ("apply_gradients", "apply")
_NEEDS_A_TPU = "the program now needs a TPU, and its cores share each batch"


@rewrite(HostTraining, Code.TPU_NOT_USED)
def patches(code: SourceCode, finding: Finding, facts: HostTraining) -> Patches:
    if names.calls(code, "TPUStrategy"):
        return
    lines = map(code.statement, names.calls(code, *_OTHERS))
    others = [line for line in lines if isinstance(made := sole(line), cst.Assign) and last_name(made.value) in _OTHERS]
    if len(others) == 1 and isinstance(assignment := sole(others[0]), cst.Assign):
        draft, margin = Draft(code), code.margin(others[0])
        text = strategy.set_up(draft, assignment, code.text(assignment.targets[0].target))
        draft.replace(assignment, draft.laid_out(text, margin).strip())
        yield Patch(draft.done(), "made the strategy a TPUStrategy", _NEEDS_A_TPU)
    elif not others:
        found = code.calls_at(frames(finding))
        owners = (receiver(call) for call in found if flow.is_fit(code, call) or last_name(call) in _UPDATES)
        seed = first_of(building.maker_of(code, owner) for owner in owners)
        users = filter(None, map(code.statement_at, frames(finding)))
        wanted = {word for statement in users for word in strategy.words(code, statement)}
        scoped = building.with_new_strategy(code, seed, wanted)
        yield Patch(scoped, "made a TPUStrategy, and built the model in its scope", _NEEDS_A_TPU)
