"""The statements that make a model's variables, and putting them under a strategy's scope."""

import itertools
from collections.abc import Collection, Sequence

import libcst as cst

from tpuready.repair.source import flow, names, ordering, strategy
from tpuready.repair.source.code import SourceCode, Statement, argument, body_of, last_name, need, receiver, sole
from tpuready.repair.source.draft import Draft
from tpuready.repair.source.models import is_built, makes_variables

INPUTS = ("Input", "InputLayer")
_CHANGES = ("compile", "add", "build", "load_weights")
_LONGEST_GAP = 2


def builds(code: SourceCode, statement: Statement) -> bool:
    """Say whether a statement makes variables, outside any scope, and does not put them to work."""
    if isinstance(statement, cst.FunctionDef | cst.ClassDef) or any(map(strategy.is_scope, code.ancestors(statement))):
        return False
    parts = list(names.reach(code, statement))
    found = [part for part in parts if isinstance(part, cst.Call)]
    if any(map(strategy.is_scope, parts)) or flow.trains(code, statement):
        return False
    if any(last_name(call) in (*flow.EVALUATIONS, "map", "TPUStrategy") for call in found):
        return False
    if isinstance(alias := sole(statement), cst.Assign) and isinstance(alias.value, cst.Name):
        return is_built(code, alias.value)
    return any(makes_variables(code, call) or _adds_to_model(code, call) for call in found)


def _adds_to_model(code: SourceCode, call: cst.Call) -> bool:
    owner = receiver(call)
    if owner and last_name(call) in _CHANGES:
        return is_built(code, owner) or (last_name(call) == "compile" and not names.dotted(code, call))
    # A layer that is applied to a symbolic input makes its weights then.
    inputs = (maker for each in call.args for maker in names.makers(code, each.value))
    return is_built(code, call.func) and any(_is_symbolic(code, each) for each in inputs)


def _is_symbolic(code: SourceCode, call: cst.Call) -> bool:
    return makes_variables(code, call) or isinstance(call.func, cst.Call) or is_built(code, call.func)


def whole(code: SourceCode, statement: Statement) -> Statement:
    """Return the outermost loop or branch around a statement that does nothing but build."""
    outer = code.statements(statement)
    return [statement, *itertools.takewhile(lambda each: builds(code, each), outer[1:])][-1]


def group(code: SourceCode, seed: Statement, wanted: Collection[str] = ()) -> list[Statement]:
    """Return the statements beside `seed` that build the same model, or one of the `wanted` names."""
    block = code.block(seed)
    ahead = itertools.takewhile(lambda each: not _starts_training(code, each), block[block.index(seed) + 1 :])
    others = [each for each in (*block[: block.index(seed)], *ahead) if builds(code, each)]
    read = {each: strategy.words(code, each) for each in (seed, *others)}
    made = {each: strategy.bound(code, each) for each in read}
    chosen = [seed, *(each for each in others if made[each] & set(wanted))]
    for member in chosen:
        chosen += [
            each
            for each in others
            if each not in chosen and (made[each] & read[member] or made[member] & read[each])
            if not any(_starts_training(code, between) for between in block[block.index(each) : block.index(seed)])
        ]
    return sorted(chosen, key=code.order)


def _starts_training(code: SourceCode, statement: Statement) -> bool:
    return not isinstance(statement, cst.FunctionDef | cst.ClassDef) and flow.trains(code, statement)


def put_in_scope(draft: Draft, members: Sequence[Statement], name: str, leave: Collection[Statement] = ()) -> None:
    """Put statements of one block under `with name.scope():`, joining a scope that stands next to them."""
    code = draft.code
    block = code.block(members[0])
    for run in _runs(code, members, leave):
        first, last = block.index(run[0]), block.index(run[-1])
        below = next((each for each in block[last + 1 : last + 2] if _is_scope_beside(code, each, run[0])), None)
        above = next((each for each in block[max(first - 1, 0) : first] if _is_scope_beside(code, each, run[0])), None)
        if below and not leave:
            move_into(draft, run, below)
        elif above:
            draft.move(run, code.rows(above).stop, code.margin(body_of(above)[0]))
        else:
            margin = code.margin(run[0])
            draft.insert(code.rows(run[0]).start, f"{margin}with {name}.scope():\n")
            draft.indent(range(code.rows(run[0]).start, code.rows(run[-1]).stop), margin)


def move_into(draft: Draft, statements: Sequence[Statement], scope: Statement) -> None:
    """Move statements to the top of a scope's block."""
    draft.move(statements, draft.code.rows_with_comments(body_of(scope)[0]).start, draft.code.margin(body_of(scope)[0]))


def _is_scope_beside(code: SourceCode, statement: Statement, other: Statement) -> bool:
    return strategy.is_scope(statement) and bool(body_of(statement)) and code.cell(statement) == code.cell(other)


def _runs(code: SourceCode, members: Sequence[Statement], leave: Collection[Statement]) -> list[list[Statement]]:
    """Split statements into stretches that one `with` can hold, taking in a few plain lines between them."""
    block, runs = code.block(members[0]), [[members[0]]]
    for before, member in itertools.pairwise(members):
        gap = block[block.index(before) + 1 : block.index(member)]
        plain = all(sole(each) and each not in leave and not _moves_data(code, each) for each in gap)
        if plain and len(gap) <= _LONGEST_GAP and code.cell(before) == code.cell(member):
            runs[-1] += [*gap, member]
        else:
            runs.append([member])
    return runs


def _moves_data(code: SourceCode, statement: Statement) -> bool:
    return any(last_name(call) in (*flow.LOOPS, "batch", "map") for call in names.calls_reached(code, statement))


def scoped(code: SourceCode, seed: Statement, wanted: Collection[str] = ()) -> SourceCode:
    """Return the program with the model of `seed` made under the strategy, whose set-up moves up if it must."""
    found = need(strategy.visible(code, seed))
    members, block, draft = group(code, seed, wanted), code.block(seed), Draft(code)
    if later := _later_scope(code, members):
        move_into(draft, members, later)
        return draft.done()
    name, first = code.text(found), block.index(members[0])
    late = (
        [] if any(name in strategy.bound(code, each) for each in block[:first]) else _set_up(code, block[first:], name)
    )
    if late:
        late = ordering.lifted(code, late, members[0], fixed=members)
        row = code.rows_with_comments(members[0]).start
        draft.move(late, row, code.margin(members[0]))
        draft.insert(row, "\n")
    put_in_scope(draft, members, name, late)
    return draft.done()


def _later_scope(code: SourceCode, members: Sequence[Statement]) -> Statement | None:
    """Return a scope further down that a few lines can move into without passing anything that concerns them."""
    block = code.block(members[0])
    made = {name for each in members for name in strategy.bound(code, each)}
    for statement in block[block.index(members[0]) :]:
        if _is_scope_beside(code, statement, members[0]) and code.order(statement) > code.order(members[-1]):
            return statement if sum(len(code.rows(each)) for each in members) <= 3 and made else None
        earlier = (each for each in members if code.order(each) < code.order(statement))
        if statement not in members and (
            builds(code, statement) or not all(ordering.may_follow(code, each, statement) for each in earlier)
        ):
            break
    return None


def _set_up(code: SourceCode, statements: Sequence[Statement], name: str) -> list[Statement]:
    """Return those of some statements that connect to the TPU or make the strategy."""
    makers = [each for each in statements if name in strategy.bound(code, each)]
    earlier = statements[: statements.index(makers[-1]) + 1] if makers else ()
    plain = (each for each in earlier if not isinstance(each, cst.FunctionDef))
    return [each for each in plain if each in makers or names.calls(code, *strategy.SET_UP_CALLS, within=each)]


def with_new_strategy(code: SourceCode, seed: Statement, wanted: Collection[str] = ()) -> SourceCode:
    """Return the program with a TPUStrategy made just before the model of `seed`, and that model in its scope."""
    members, draft, name = group(code, seed, wanted), Draft(code), code.fresh("strategy")
    draft.before(members[0], strategy.set_up(draft, members[0], name) + "\n")
    put_in_scope(draft, members, name)
    return draft.done()


def maker_of(code: SourceCode, model: cst.CSTNode | None) -> Statement | None:
    """Return the statement that first binds a model's name, if that statement builds."""
    while isinstance(model, cst.Name) and (found := names.bindings(code, model)):
        given = names.assigned(code, found[-1])
        if len(given) == 1 and isinstance(given[0], cst.Name) and given[0] is not model:
            model = given[0]
            continue
        statement = code.statement(found[-1])
        return whole(code, statement) if builds(code, statement) else None
    return None


def layer_list(code: SourceCode, model: cst.CSTNode) -> cst.List | None:
    """Return the list of layers that a `Sequential` model is made of."""
    made = names.makers(code, model)
    stack = argument(made[0], 0, "layers") if len(made) == 1 and last_name(made[0]) == "Sequential" else None
    return stack if isinstance(stack, cst.List) else None
