"""The generator of programs, and how a verdict is held against plain Python."""

import ast

import pytest
from check import generated
from check.generated import Outcome


def test_every_program_is_python_and_its_seed_gives_it_again():
    for seed in range(300):
        for set_aside in (False, True):
            text, names = generated.program(seed, set_aside)
            assert ast.parse(text).body
            assert generated.program(seed, set_aside) == (text, names)


def test_the_parts_that_are_set_aside_come_only_when_asked_for():
    tables = [table for name, table in vars(generated).items() if name.endswith("_SET_ASIDE")]
    set_aside = {name for table in tables for name in table}
    for is_asked, wanted in ((False, set()), (True, set_aside)):
        assert {name for seed in range(300) for name in generated.program(seed, is_asked)[1]} & set_aside == wanted


@pytest.mark.parametrize(
    ("outcome", "judgement"),
    [
        (Outcome((), "ready", ()), "right"),
        (Outcome((), "suspect", ()), "false alarm"),
        (Outcome((), "blocked", (3,)), "false alarm"),
        (Outcome((9, 3), "blocked", (3,)), "right"),
        (Outcome((9, 3), "blocked", (4,)), "wrong line"),
        (Outcome((9, 3), "ready", ()), "false ready"),
        (Outcome((9, 3), "inconclusive", ()), "undecided"),
    ],
)
def test_a_verdict_is_judged_by_what_python_did(outcome, judgement):
    assert outcome.judgement == judgement


def test_a_crash_is_known_by_the_programs_own_lines(folder):
    (folder / "fine.py").write_text("print(1)\n")
    (folder / "broken.py").write_text("def read():\n    return [][0]\nread()\n")
    assert (generated.crash_lines("fine.py"), generated.crash_lines("broken.py")) == ((), (3, 2))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_the_verdict_is_that_of_plain_python(seed):
    assert generated.outcome(generated.program(seed)[0]).judgement == "right"
