"""Edits after which a step on several cores does what it did on the whole batch."""

from collections.abc import Iterable

import libcst as cst

from tpuready.records.location import Location
from tpuready.repair.source import flow, names, strategy
from tpuready.repair.source.code import SourceCode, Statement, Unfit, argument, body_of, last_name, need, receiver, sole
from tpuready.repair.source.draft import Draft

_CLIPPING = {
    "global_clipnorm": ("{tf}.clip_by_global_norm(", ", {limit})[0]"),
    "clipnorm": ("[{tf}.clip_by_norm({each}, {limit}) for {each} in ", "]"),
    "clipvalue": ("[{tf}.clip_by_value({each}, -{limit}, {limit}) for {each} in ", "]"),
}
"""What each setting of an optimizer does, as the text to put around a list of gradients."""
MEAN_OVER_CORES = '''\
def {name}(mean, batch):
\t"""Average the cores' means by their numbers of rows, which differ in a short batch."""
\tcores = {tf}.distribute.get_replica_context()
\trows = {tf}.cast({tf}.shape({tf}.nest.flatten(batch)[0])[0], mean.dtype)
\treturn cores.all_reduce("SUM", {tf}.math.multiply_no_nan(mean, rows)) / cores.all_reduce("SUM", rows)
'''
_SEED_EACH_CORE = '''\
def {name}(*models):
\t"""Keras gives every core the same seeds, and so the same dropout masks. Let them differ."""
\tfor variable in (variable for model in models for variable in model.variables):
\t\tif variable.name == "seed_generator_state":
\t\t\tfor core, copy in enumerate({strategy}.experimental_local_results(variable.value)):
\t\t\t\tcopy.assign_add([core, 0])
'''


def all_reduce(draft: Draft, at: cst.CSTNode) -> str:
    """Spell the start of a sum over the cores."""
    return f"{draft.name('tensorflow.distribute.get_replica_context', at)}().all_reduce({draft.code.quoted('SUM')}, "


def divide_for_gradient(draft: Draft, gradient: cst.Call, whole: tuple[str, str] | None = None) -> None:
    """Differentiate one core's share of a loss. The loss itself, which the program may log, stays as it is.

    With `whole`, the text to put around the loss, that first becomes the whole batch's.
    """
    code, loss, tape = draft.code, argument(gradient, 0, "target"), receiver(gradient)
    bound = names.bindings(code, tape) if isinstance(tape, cst.Name) else []
    block = code.enclosing(bound[0], cst.With) if bound else None
    if block is None or not body_of(block) or loss is None or isinstance(loss, cst.List | cst.Tuple):
        raise Unfit
    is_inside = code.holds(block, gradient)
    if not isinstance(loss, cst.Name) and (whole or not is_inside):
        raise Unfit
    name, cores = code.text(loss), strategy.replicas(draft, loss)
    lines = [f"{name} = {name.join(whole)}"] if whole else []
    if is_inside:
        draft.extend(loss, f" / {cores}")
        for line in lines:
            draft.before(code.statement(gradient), line)
    else:
        share = code.fresh(f"{name}_share")
        draft.after(body_of(block)[-1], "\n".join([*lines, f"{share} = {name} / {cores}"]))
        draft.replace(loss, share)


def sum_gradients_first(draft: Draft, gradient: cst.Call, clips: bool) -> None:
    """Give every core the whole batch's gradients, and let it hand the optimizer its share of what it makes of them.

    With `clips`, the step takes over the clipping that the optimizer would do on each core's share.
    """
    code, statement = draft.code, draft.code.statement(gradient)
    updates = {update: need(argument(update, 0, "grads_and_vars", "grads")) for update in updates_of(code, gradient)}
    before, after = _taken_clipping(draft, list(updates)) if clips else ("", "")
    before, after, line = before + all_reduce(draft, gradient), ")" + after, sole(statement)
    if isinstance(line, cst.Assign) and line.value is gradient and isinstance(line.targets[0].target, cst.Name):
        name = line.targets[0].target.value
        draft.after(statement, f"{name} = {before}{name}{after}")
    elif gradient not in updates.values():
        draft.wrap(gradient, before, after)
    for update, given in updates.items():
        each, weight, cores = code.fresh("gradient"), code.fresh("weight"), strategy.replicas(draft, update)
        shares = f"[{each} / {cores} for {each} in "
        if last_name(update) != "apply":
            shares = f"[({each} / {cores}, {weight}) for {each}, {weight} in "
        draft.wrap(given, *((shares + before, after + "]") if given is gradient else (shares, "]")))


def updates_of(code: SourceCode, gradient: cst.Call) -> list[cst.Call]:
    found = (node for node in flow.onwards(code, gradient) if flow.is_update(node))
    return [node for node in dict.fromkeys(found) if isinstance(node, cst.Call)]


def _taken_clipping(draft: Draft, updates: list[cst.Call]) -> tuple[str, str]:
    """Take the threshold from the optimizer of some updates, and return the text that clips by it."""
    code = draft.code
    made = {each for update in updates for each in names.origins(code, need(receiver(update)))}
    optimizer = made.pop()
    if made or not isinstance(optimizer, cst.Call):
        raise Unfit
    given = next((each for each in optimizer.args if last_name(each.keyword) in _CLIPPING), None)
    if given is None:
        return "", ""
    uses = [each for each in flow.onwards(code, optimizer) if flow.is_update(each) or last_name(each) == "compile"]
    limit = names.constant(code, given.value)
    if limit is None or not set(uses) <= set(updates):
        raise Unfit
    draft.drop_item(given, optimizer.args)
    fields = {"tf": draft.name("tensorflow", updates[0]), "limit": limit, "each": code.fresh("each")}
    before, after = _CLIPPING[last_name(given.keyword)]
    return before.format_map(fields), after.format_map(fields)


def synchronize(draft: Draft, lines: Iterable[Location]) -> None:
    """Let the BatchNorm layers that some lines make take their statistics over all cores."""
    code = draft.code
    for call in dict.fromkeys(code.calls_at(lines)):
        if names.api(code, call) == "keras.layers.BatchNormalization":
            draft.set_argument(call, None, "synchronized", "True")


def seed_each_core(draft: Draft, models: Iterable[str], strategy_name: str, before: Statement) -> None:
    if given := ", ".join(dict.fromkeys(models)):
        name = draft.code.fresh("seed_each_core")
        draft.before(before, _SEED_EACH_CORE.format(name=name, strategy=strategy_name) + f"\n{name}({given})")
