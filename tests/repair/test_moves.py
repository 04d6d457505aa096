"""Lines are followed through edits by the edits themselves, however alike their texts are."""

import contextlib
import random
from dataclasses import replace

import libcst as cst
import pytest
from repair.programs import at, notebook, script

from tpuready.repair.source import extraction
from tpuready.repair.source.code import SourceCode, Unfit
from tpuready.repair.source.draft import Draft
from tpuready.repair.source.moves import Moves

TEXTS = ("f(0)", "f(0)", "f(1)", "f(0,\n  1)", "g(0)")


def statements(code):
    return code.all(cst.SimpleStatementLine)


def edited(code, labels, chance):
    """Edit a few statements. `labels` numbers the first version's statements, and is edited in the same way."""
    draft, every = Draft(code), statements(code)
    own, above = [[label] for label in labels], [[] for _ in labels]
    chosen = chance.sample(range(len(every)), min(4, len(every)))
    target = chosen.pop()
    for index in chosen:
        statement, call = every[index], every[index].body[0].value
        match chance.choice(["remove", "move", "add", "rename", "wrap", "rewrite"]):
            case "remove":
                draft.remove(statement)
                own[index] = []
            case "move":
                draft.move([statement], code.rows(every[target]).start, "")
                above[target] += own[index]
                own[index] = []
            case "add":
                draft.before(statement, chance.choice(TEXTS))
                above[index].append(None)
            case "rename":
                draft.replace(call.func, chance.choice("gh"))
            case "wrap":
                draft.wrap(call, "f(", ")")
            case "rewrite":
                draft.replace(call, "nothing_alike()")
    return draft.done(), [label for new, old in zip(above, own, strict=True) for label in new + old]


@pytest.mark.parametrize("seed", range(60))
def test_each_statement_is_followed_through_several_drafts_and_back(seed):
    chance = random.Random(seed)
    cells = ["".join(chance.choice(TEXTS) + chance.choice(["\n", "\n\n"]) for _ in range(5)) for _ in range(3)]
    first = code = SourceCode(notebook(*cells) if seed % 2 else script("".join(cells), ""), 8)
    places = [first.location(each) for each in statements(first)]
    labels = list(range(len(places)))
    for _ in range(3):
        with contextlib.suppress(Unfit):  # the edits have cancelled out
            code, labels = edited(code, labels, chance)
    assert code is not first
    now = [code.location(each) for each in statements(code)]
    forth, back = Moves(first, code), Moves(code, first)
    found = dict(zip(labels, now, strict=True))
    assert list(map(forth.place, places)) == [found.get(label) for label in range(len(places))]
    assert list(map(back.place, now)) == [None if label is None else places[label] for label in labels]
    assert {place for label, place in zip(labels, now, strict=True) if label is None} <= forth.written


def test_an_indented_line_keeps_its_columns_and_is_not_new():
    code = SourceCode(script("a = f(x)\n", ""), 8)
    draft = Draft(code)
    draft.insert(0, "with scope():\n")
    draft.indent(range(1), "")
    moves = Moves(code, new := draft.done())
    place = moves.place(replace(at(code.program, "f(x)"), column=4, end_column=8))
    assert new.lines[place.line - 1][place.column : place.end_column] == "f(x)"
    assert (moves.written, moves.words) == ({at(new.program, "scope")}, {"with", "scope"})


def test_the_lines_of_an_unwrapped_call_are_followed():
    code = SourceCode(script("a = outer(\n    inner(\n        rate=1,\n    )\n)\n", ""), 8)
    draft, (outer, inner) = Draft(code), code.all(cst.Call)
    draft.replace(outer, code.text(inner))
    moves = Moves(code, draft.done())
    assert [moves.place(at(code.program, piece)).line for piece in ("outer", "inner", "rate")] == [1, 1, 2]


def test_statements_that_become_a_function_are_followed_into_it():
    code = SourceCode(script("for x in data:\n    y = f(x)\n    update(y)\n", ""), 8)
    new, call = extraction.extracted(code, statements(code))
    for piece in ("f(x)", "update"):
        assert Moves(code, new).place(at(code.program, piece)) == at(new.program, piece)
    assert Moves(new, code).place(call) == at(code.program, "f(x)")
