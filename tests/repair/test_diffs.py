"""What `fix --diff` prints is applied by the real `patch` and `git apply`, and gives the bytes that `fix` writes."""

import contextlib
import json
import os
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from repair.programs import finding, text
from typer.testing import CliRunner

from tpuready.checking import trials
from tpuready.cli import app
from tpuready.program import from_cells
from tpuready.records.codes import RemovedName
from tpuready.records.findings import Report
from tpuready.repair import diffs

TOOLS = (["patch", "--batch", "--fuzz=0", "-p0", "--input"], ["git", "apply"])
NAMES = ["train", "my train", "src/train", "a folder/b c/train", "été/训练", " edge"]
NAMES += ['say "hi"', "back\\slash", "tab\there", "two\nlines"] * (os.name == "posix")
ENCODINGS = {
    "utf-8": "é\u2028\x85",
    "utf-8-sig": "é",
    "latin-1": "é\x85",
    "cp1252": "€",
    "shift_jis": "表",
    "koi8-r": "я",
}
LINES = ["", "\f", "x = 1  ", "# {}", "s = '{}\f\v'", "-- x", "++ x", "@x\ndef f(): pass", "# \\ No newline"]
FAULT = "model.fit_generator(x)  # {}"


def check(program, *settings):
    """Stand in for a check, which is not what these tests are about."""
    facts = RemovedName("fit_generator", "fit", "?.fit_generator")
    found = (finding(program, "removed-api", "fit_generator", facts=facts),) if "fit_generator" in text(program) else ()
    return Report("blocked" if found else "ready", "v5e-8", None, found)


def fix(*arguments):
    with pytest.MonkeyPatch.context() as patcher:
        patcher.setattr(trials, "check_program", check)
        return CliRunner().invoke(app, ["fix", *arguments], catch_exceptions=False)


def applied(tool, patch, path, data):
    path.write_bytes(data)
    Path("repairs.diff").write_bytes(patch)
    own_git = {
        "GIT_CONFIG_GLOBAL": os.devnull,
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_CEILING_DIRECTORIES": str(Path.cwd().parent),
    }
    done = subprocess.run([*tool, "repairs.diff"], env={**os.environ, **own_git}, capture_output=True, check=False)
    assert done.returncode == 0, (done.stdout, done.stderr, patch)
    return path.read_bytes()


def assert_the_diff_is_the_repair(name, data, spelled=str):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        path = Path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        patch, repaired = fix(spelled(path), "--diff").stdout_bytes, data.replace(b"fit_generator", b"fit")
        assert path.read_bytes() == data
        fix(spelled(path))
        assert path.read_bytes() == repaired
        assert [applied(tool, patch, path, data) for tool in TOOLS] == [repaired] * 2


@st.composite
def texts(draw, lines):
    rows = "\n".join(draw(lines)).split("\n")
    ends = st.sampled_from(draw(st.sampled_from([["\n"], ["\r\n"], ["\r"], ["\n", "\r\n"], ["\n", "\r\n", "\r"]])))
    return "".join(row + draw(ends) for row in rows[:-1]) + rows[-1] + draw(ends | st.just(""))


AROUND = st.lists(st.sampled_from(LINES), max_size=9)
PROGRAMS = texts(
    st.tuples(AROUND, AROUND, AROUND).map(lambda x: [*x[0], FAULT, *x[1], *[FAULT][: len(x[2])], *x[2][1:]])
)


@given(PROGRAMS, st.sampled_from(list(ENCODINGS)), st.sampled_from(NAMES))
def test_a_scripts_diff(source, encoding, name):
    head = "" if encoding.startswith("utf-8") else f"# coding: {encoding}\n"
    assert_the_diff_is_the_repair(f"{name}.py", (head + source.replace("{}", ENCODINGS[encoding])).encode(encoding))


@given(texts(st.lists(st.sampled_from([*LINES, FAULT]), min_size=1)), st.sampled_from(NAMES), st.data())
def test_lines_that_come_and_go(old, name, data):
    new = data.draw(texts(st.lists(st.sampled_from(LINES), min_size=1))) + "# end"
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        path = Path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        patch = diffs.of_file(name, old.encode(), new.encode())
        assert [applied(tool, patch, path, old.encode()) for tool in TOOLS] == [new.encode()] * 2


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize("indent", [None, 1])
def test_a_notebooks_diff(indent, end):
    cells = [{"cell_type": "code", "source": ["# é\n", "model.fit_generator(x)"]}]
    stored = json.dumps({"cells": cells}, indent=indent, ensure_ascii=False)
    assert_the_diff_is_the_repair("my work/train.ipynb", stored.replace("\n", end).encode())


def through_a_link(path):
    Path("link.py").unlink(missing_ok=True)
    Path("link.py").symlink_to(path)
    return "link.py"


@pytest.mark.parametrize("spelled", [os.path.abspath, "./{}".format, "src/../{}".format, through_a_link])
def test_however_the_path_is_given(spelled):
    assert_the_diff_is_the_repair("src/train.py", b"model.fit_generator(x)\r\n", spelled)


def test_people_get_a_notebooks_diff_by_cell():
    old, new = (from_cells("a.ipynb", ["x = 1", f"y = {value}"]) for value in (2, 3))
    assert diffs.of_cells(old, new) == "--- a.ipynb:cell 2\n+++ a.ipynb:cell 2\n@@ -1 +1 @@\n-y = 2\n+y = 3\n"
