"""One of TensorFlow 1's optimizers becomes the Keras optimizer with the same settings."""

import libcst as cst

from tpuready.catalogue.signatures import Signature
from tpuready.records.codes import Code, RemovedName
from tpuready.records.findings import Finding
from tpuready.repair.rewrite import Patch, Patches, rewrite
from tpuready.repair.source import names, removed
from tpuready.repair.source.code import SourceCode, Unfit, argument, first_of
from tpuready.repair.source.draft import Draft

# The old parameters in their order, and the old defaults that differ from Keras's.
_OPTIMIZERS: dict[str, tuple[tuple[str, ...], dict[str, str]]] = {
    "Adam": (("learning_rate", "beta1", "beta2", "epsilon"), {"epsilon": "1e-8"}),
    "Adadelta": (("learning_rate", "rho", "epsilon"), {"epsilon": "1e-8"}),
    "Adagrad": (("learning_rate", "initial_accumulator_value"), {}),
    "GradientDescent": (("learning_rate",), {}),
    "Momentum": (("learning_rate", "momentum"), {}),
    "RMSProp": (("learning_rate", "decay", "momentum", "epsilon"), {"epsilon": "1e-10"}),
}
_KEYWORDS = {"beta1": "beta_1", "beta2": "beta_2", "decay": "rho", "use_nesterov": "nesterov"}


@rewrite(RemovedName, Code.REMOVED_API)
def patches(code: SourceCode, finding: Finding, facts: RemovedName) -> Patches:
    old, new = facts.name, facts.replacement
    kind = old.removeprefix("tensorflow.train.").removesuffix("Optimizer")
    if kind not in _OPTIMIZERS or not new:
        return
    order, defaults = _OPTIMIZERS[kind]
    draft = Draft(code)
    call = first_of(each for each in code.at(finding.location, cst.Call) if names.dotted(code, each) == old)
    draft.replace(call.func, draft.name(new, call))
    if any(given.star for given in call.args):
        raise Unfit
    removed.pass_arguments(draft, call, Signature(order, same=1, renamed=_KEYWORDS))
    for keyword, value in defaults.items():
        if argument(call, order.index(keyword), keyword) is None:
            draft.set_argument(call, None, keyword, value)
    changes = "Keras starts RMSprop's average of squares at 0, not 1" if kind == "RMSProp" else ""
    yield Patch(draft.done(), f"wrote `{new.replace('tensorflow.', 'tf.')}` with the same settings", changes)
