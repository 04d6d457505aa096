import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tpuready.program import Sources, from_cells, load, reading, siblings, syntax_errors
from tpuready.program.names import Names, names_in
from tpuready.program.reading import with_sources
from tpuready.program.writing import rendered
from tpuready.records.errors import UsageError
from tpuready.records.location import Location


def notebook(*cells, **fields):
    return json.dumps({"cells": list(cells), **fields}).encode()


def code(source, **fields):
    return {"cell_type": "code", "source": source, **fields}


def write(folder, name, data):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


@pytest.mark.parametrize(
    ("data", "source"),
    [
        (b"\xef\xbb\xbfa = 1\r\nb = 2\r\n", "a = 1\nb = 2\n"),
        (b"a = 1\rb = 2", "a = 1\nb = 2"),
        (b"# coding: latin-1\ra = '\xe9'", "# coding: latin-1\na = '\xe9'"),
        ("a = '\u2028'\n\f\nb = 2".encode(), "a = '\u2028'\n\f\nb = 2"),
    ],
)
def test_scripts_are_decoded_as_python_decodes_them(tmp_path, data, source):
    program = load(write(tmp_path, "données 学習.py", data))
    assert [(cell.number, cell.source, cell.python) for cell in program.cells] == [(None, source, source)]
    assert not program.is_notebook
    assert syntax_errors(program) == []


@pytest.mark.parametrize(
    "data",
    [
        notebook({"cell_type": "markdown", "source": "# hi"}, code(["a = 1\r\n", "b = 2"], id=7, outputs=None)),
        b"\xef\xbb\xbf" + notebook({"cell_type": "raw"}, code("a = 1\nb = 2"), metadata=None),
        b'{"worksheets": [{"cells": [{"cell_type": "heading"}, {"cell_type": "code", "input": ["a = 1\\nb = 2"]}]}]}',
        notebook({"cell_type": "raw"}, code("a = 1\nb = 2", outputs=["x" * 5_000_000])),
    ],
    ids=["blemished", "bom", "version-3", "large-output"],
)
@pytest.mark.parametrize("name", ["a.ipynb", "a.ipynb.txt"])
def test_notebooks_count_all_cells(tmp_path, data, name):
    program = load(write(tmp_path, name, data))
    assert [(cell.number, cell.source) for cell in program.cells] == [(2, "a = 1\nb = 2")]
    assert program.is_notebook


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.py", b" \n", "is empty"),
        ("a.py", b"# later\n", "has no code"),
        ("a.py", b"\x89PNG\0\0", "binary"),
        ("a.py", "a = 1".encode("utf-16"), "UTF-16"),
        ("a.py", b"a = 1\n\nb = '\xe9'", "not valid utf-8 at line 3"),
        ("a.py", b"# coding: nonsense\na = 1", "unknown encoding"),
        ("a.py", b"# coding: hex\na = 1", "cannot be decoded"),
        ("a.ipynb", b"\n<!DOCTYPE html><html>", "web page"),
        ("a.ipynb", b"version https://git-lfs.example/spec/v1\n", "LFS pointer"),
        ("a.ipynb", b'{"cells": [\n', "JSON breaks at line 2"),
        ("a.ipynb", b'{"cells": [\n<<<<<<< HEAD\n', "merge conflicts"),
        ("a.ipynb", b"\x89PNG\xff\xff", "binary"),
        ("a.md", b"# Title\n\n```python\na = 1\n```", "is Markdown.*jupytext --to ipynb"),
        ("a.txt", b"\xef\xbb\xbf---\r\njupyter:\r\n  jupytext:", "is Markdown"),
        ("a.Rmd", b"```{python}", "is Markdown"),
        ("a.qmd", b"```{python}", "quarto convert"),
        ("a.ipynb", b"[1]", "no list of cells"),
        ("a.ipynb", notebook(3), "cell 1 has no type"),
        ("a.ipynb", notebook(code([1])), "cell 1 is not text"),
        ("a.ipynb", notebook({"cell_type": "markdown", "source": "hi"}), "has no code"),
        ("a.ipynb", notebook(code("x <- 1"), metadata={"kernelspec": {"language": "R"}}), "in 'R'"),
    ],
)
def test_an_unusable_file_gets_one_line_with_the_cause(tmp_path, name, data, cause):
    with pytest.raises(UsageError, match=cause) as raised:
        load(write(tmp_path, name, data))
    assert name in str(raised.value)
    assert "\n" not in str(raised.value)


def test_paths_that_are_not_programs(tmp_path):
    os.truncate(write(tmp_path, "big.py", b"a = 1"), reading.MAX_CODE_BYTES + 1)
    causes = {
        "": "is a folder",
        "no.py": "not exist",
        "big.py": "limit",
        "big.py/a": "not exist" if sys.platform == "win32" else "cannot be read",
    }
    if sys.platform != "win32":
        os.mkfifo(tmp_path / "pipe.py")
        causes["pipe.py"] = "regular"
    for name, cause in causes.items():
        with pytest.raises(UsageError, match=cause):
            load(tmp_path / name)


def test_each_cell_reports_its_own_syntax_error():
    program = from_cells("n.ipynb", ["!ls\né = (1 2)", "await thing()", "'\\d' is 1", "if x:\n", "return", "'\ud800'"])
    found = syntax_errors(program)
    assert [(finding.location.cell, finding.location.line) for finding in found] == [(1, 2), (4, 1), (5, 1), (6, 1)]
    assert (found[0].code, found[0].severity, found[0].location.column) == ("program-error", "error", 5)


def test_a_script_may_not_await_at_the_top(tmp_path):
    assert len(syntax_errors(load(write(tmp_path, "a.py", b"await thing()")))) == 1


def test_siblings_are_followed_through_packages_and_cycles(tmp_path, monkeypatch):
    files = {
        "main.py": b"import os, util\nfrom nets import small\n%run setup.py",
        "util.py": b"import main, util",
        "setup.py": b"a = 1",
        "nets/__init__.py": b"",
        "nets/small.py": b"def f():\n    from .blocks import conv",
        "nets/blocks.py": b"conv = 1",
        "unused.py": b"a = 1",
    }
    for name, data in files.items():
        write(tmp_path / "src", name, data)
    monkeypatch.chdir(tmp_path)
    found = sorted(Path(module.path).as_posix() for module in siblings(load("src/main.py")))
    assert found == ["src/nets/blocks.py", "src/nets/small.py", "src/setup.py", "src/util.py"]


def test_a_linked_script_has_the_neighbours_of_its_target_and_a_notebook_those_of_the_link(tmp_path, monkeypatch):
    write(tmp_path, "src/main.py", b"import util")
    write(tmp_path, "src/main.ipynb", notebook(code("import util")))
    for folder in ("src", "bin"):
        write(tmp_path, f"{folder}/util.py", b"a = 1")
    monkeypatch.chdir(tmp_path)
    os.symlink("src/main.py", "hop")
    os.symlink("../hop", "bin/main.py")
    os.symlink("../src/main.ipynb", "bin/main.ipynb")
    script = reading.with_sources(load("bin/main.py"), ["import util, os"])
    assert [Path(module.path) for module in siblings(script)] == [Path("src/util.py")]
    assert [Path(module.path) for module in siblings(load("bin/main.ipynb"))] == [Path("bin/util.py")]


@pytest.mark.parametrize(
    "deep",
    ["x = 1" + " + 1" * 2900, "x = ''" + ".strip()" * 900, "if x: pass" + "\nelif x: pass" * 600],
    ids=["sum", "calls", "elif"],
)
def test_names_are_found_after_a_deep_expression(deep):
    limit = sys.getrecursionlimit()
    program = from_cells("n.ipynb", [f"import os\n{deep}\nos.gone"])
    assert syntax_errors(program) == []
    assert "os.gone" in [use.name for use in names_in(program).uses]
    assert sys.getrecursionlimit() == limit


def test_what_is_too_deep_for_python_is_an_error_and_no_crash():
    program = from_cells("n.ipynb", ["x = 1" + " + 1" * 200_000])
    assert [finding.code for finding in syntax_errors(program)] == ["program-error"]
    assert names_in(program) == Names([], set(), [])


def test_sources_give_the_line_as_written(tmp_path):
    other = str(write(tmp_path, "other.py", b"a = '\x0c'\nb = 2"))
    sources = Sources(from_cells("n.ipynb", ["a = 1", "\n%time fit()"]))
    assert sources.line(Location("n.ipynb", 2, 2)) == "%time fit()"
    assert sources.line(Location(other, 2)) == "b = 2"
    for missing in (Location(other, 3), Location(other, 0), Location("n.ipynb", 1, 9), Location("gone.py", 1)):
        assert sources.line(missing) is None


def test_plain_python_does_not_import_ipython():
    script = "import sys, tpuready.program as p; p.from_cells('n', ['a = 5 % 2 != 0']); print('IPython' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"


@pytest.mark.parametrize("lines", [["a = 1", "b = 2"], ["a = 1\n", "b = 2"]])
def test_format_3_may_store_lines_without_their_ends(tmp_path, lines):
    path = tmp_path / "old.ipynb"
    path.write_text(json.dumps({"worksheets": [{"cells": [{"cell_type": "code", "input": lines}]}]}))
    old = load(path)
    assert old.cells[0].source == "a = 1\nb = 2"
    path.write_bytes(rendered(path.read_bytes(), old, with_sources(old, ["a = 1\nb = 3"])))
    assert load(path).cells[0].source == "a = 1\nb = 3"
