"""Calls, wrappers and arguments that are no longer needed go."""

import libcst as cst

from tpuready.records.codes import Code, Facts, RemovedName
from tpuready.records.findings import Finding
from tpuready.repair.rewrite import Patch, Patches, rewrite
from tpuready.repair.source import names, removed
from tpuready.repair.source.code import SourceCode, Statement, Unfit, argument, first_of, last_name, need, sole
from tpuready.repair.source.draft import Draft

_KEYWORDS = ("workers", "use_multiprocessing", "max_queue_size", "sample_weight_mode", "write_grads", "options")
_CALLS = (
    "tensorflow.enable_eager_execution",
    "tensorflow.enable_v2_behavior",
    "tensorflow.reset_default_graph",
    "tensorflow.logging.set_verbosity",
    "jax.tools.colab_tpu",
)
_CASTS = {"tensorflow.to_float": "float32", "tensorflow.to_int32": "int32", "tensorflow.to_int64": "int64"}


@rewrite(Facts, Code.REMOVED_API, rank=1)
def patches(code: SourceCode, finding: Finding, facts: Facts) -> Patches:
    old, draft = facts.name if isinstance(facts, RemovedName) else "", Draft(code)
    found = code.at(finding.location, cst.Call)
    old = old or next((names.dotted(code, call) for call in found if last_name(call) == "setup_tpu"), "")
    if old.startswith(_CALLS):
        for statement in _lone_uses(code, next(name for name in _CALLS if old.startswith(name))):
            draft.remove(statement)
        yield Patch(draft.done(), "removed set-up that is no longer needed")
    elif old.endswith(".CrossShardOptimizer"):
        call = first_of(each for each in found if names.dotted(code, each) == old)
        draft.replace(call, code.text(need(argument(call, 0, "opt"))))
        yield Patch(draft.done(), "removed the wrapper, since the strategy adds up the cores' gradients")
    elif old in _CASTS:
        call = first_of(each for each in found if names.dotted(code, each) == old and len(each.args) == 1)
        draft.replace(call.func, draft.name("tensorflow.cast", call))
        draft.set_argument(call, None, "dtype", draft.name(f"tensorflow.{_CASTS[old]}", call))
        yield Patch(draft.done(), "wrote `tf.cast`")
    elif isinstance(facts, RemovedName):
        for given in removed.keywords(code, finding.location, facts):
            if _is_idle(code, call := need(code.enclosing(given, cst.Call)), given):
                draft.drop_item(given, call.args)
        yield Patch(draft.done(), f"removed `{old}=`, which has no bearing on the result")


def _is_idle(code: SourceCode, call: cst.Call, given: cst.Arg) -> bool:
    keyword = last_name(given.keyword)
    if keyword == "period":
        return names.constant(code, given.value) == 1
    if keyword == "decay":
        return names.constant(code, given.value) == 0
    return keyword in _KEYWORDS or (keyword, last_name(call)) == ("batch_size", "TensorBoard")


def _lone_uses(code: SourceCode, name: str) -> list[Statement]:
    """Return the statements that do nothing but import or call a name, or something below it."""
    found = [code.statement(call) for call in code.all(cst.Call) if names.dotted(code, call).startswith(name)]
    if not all(isinstance(sole(statement), cst.Expr) for statement in found):
        raise Unfit
    for each in names.imports(code):
        targets = list(names.imported(each).values())
        if isinstance(each, cst.Import):
            targets = [alias.evaluated_name for alias in each.names]
        if len(targets) == 1 and targets[0].startswith(name):
            found.append(code.statement(each))
    return found
