"""Seeded properties of the readers of notebooks and magics."""

import json
import shlex
import sys
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tpuready.program import from_cells, load, magics, syntax_errors
from tpuready.records.errors import UsageError

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)

LINE = st.text(st.sampled_from([*"ab '\"\\!%?$(){}#=>.\t", "é", "学", "\f", "\u2028", "\U0001f600"]), max_size=12)
CELLS = st.lists(st.tuples(st.sampled_from(["code", "markdown", "raw"]), st.lists(LINE, max_size=4)), max_size=5)
KEYS = st.sampled_from(["cells", "cell_type", "source", "input", "worksheets", "metadata", "kernelspec", "language"])
JSON = st.recursive(
    st.sampled_from([None, True, 4, "code", "python", "x = 1", ""]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=12,
)
MAGICS = ["time", "timeit", "prun", "env", "set_env", "cd", "pwd", "run", "pip", "sx", "matplotlib", "unheard_of"]


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("properties") / "a.ipynb"


@seeded
@given(CELLS, st.sampled_from(["\n", "\r\n"]), st.booleans(), st.booleans(), st.sampled_from(["utf-8", "utf-8-sig"]))
def test_a_notebook_is_the_same_however_it_was_saved(file, cells, newline, as_lists, escaped, encoding):
    cells = [*cells, ("code", ["x = 1"])]
    saved = []
    for kind, lines in cells:
        parts = [line + newline for line in lines[:-1]] + lines[-1:]
        saved.append({"cell_type": kind, "source": parts if as_lists else "".join(parts)})
    file.write_text(json.dumps({"cells": saved}, ensure_ascii=escaped, indent=1), encoding, newline=newline)
    expected = [(number, "\n".join(lines)) for number, (kind, lines) in enumerate(cells, 1) if kind == "code"]
    program = load(file)
    assert [(cell.number, cell.source) for cell in program.cells] == expected
    assert all(cell.python.count("\n") == cell.source.count("\n") for cell in program.cells)


@seeded
@given(JSON | st.fixed_dictionaries({"cells": st.lists(JSON, max_size=2)}), st.integers(0, 60), st.binary(max_size=2))
def test_any_damage_gives_a_program_or_one_line(file, document, at, noise):
    whole = json.dumps(document).encode()
    for data in (whole, whole[:at], whole[:at] + noise + whole[at + 1 :]):
        file.write_bytes(data)
        try:
            assert load(file).cells
        except UsageError as error:
            assert str(error).startswith(str(file))
            assert "\n" not in str(error)


@seeded
@given(st.sampled_from(["!", "y = !", *(f"%{name} " for name in MAGICS[3:])]), LINE, st.sampled_from(["", "    "]))
def test_a_command_with_any_arguments_becomes_one_line_of_python(command, arguments, indent):
    lines = ["if True:" if indent else "pass", f"{indent}{command}a{arguments}a", f"{indent}z = 1"]
    program = from_cells("n.ipynb", ["\n".join(lines)])
    assert syntax_errors(program) == []
    assert program.cells[0].python.split("\n")[::2] == lines[::2]


@seeded
@given(st.lists(LINE | st.sampled_from([">>> a", "In [1]: a", "!ls", "%%time", "\"'''"]), max_size=5))
def test_the_body_of_writefile_reaches_ipython_unchanged(lines):
    body, shell = "".join(f"{line}\n" for line in [*lines, "end"]), mock.Mock()
    exec(from_cells("n.ipynb", [f"%%writefile a.txt\n{body}"]).cells[0].python, {"get_ipython": lambda: shell})
    shell.run_cell_magic.assert_called_once_with("writefile", "a.txt", body)


@seeded
@given(LINE)
def test_the_value_of_env_stays_text(value):
    shell = mock.Mock()
    exec(from_cells("n.ipynb", [f"%env A=a{value}a"]).cells[0].python, {"get_ipython": lambda: shell})
    shell.run_line_magic.assert_called_once_with("env", f"A=a{value}a")


@seeded
@given(st.lists(LINE, max_size=4), st.sampled_from(["linux", "win32"]))
def test_quoted_words_come_back(words, platform):
    with mock.patch.object(sys, "platform", platform):
        assert magics.split_words(shlex.join(words), comments=True) == words
