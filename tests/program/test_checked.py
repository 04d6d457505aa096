"""Ordinary programs, checked from end to end. None imports a framework, and each ends in a failure of its own."""

from pathlib import Path

import pytest

import tpuready

pytestmark = pytest.mark.slow
END = "raise ValueError('reached the end')\n"


def errors(program):
    found = [finding for finding in tpuready.check(program).findings if finding.severity == "error"]
    assert all("reached the end" in finding.message for finding in found), found
    return [(Path(finding.location.path), finding.location.line) for finding in found]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "project/src").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "project")


@pytest.mark.parametrize("guard", [None, "redirect"])
@pytest.mark.parametrize("where", ["src", "elsewhere"])
def test_a_linked_script_imports_the_neighbours_of_its_target(tmp_path, monkeypatch, where, guard):
    if guard:
        monkeypatch.setenv("TPUREADY_GUARD", guard)
        monkeypatch.setenv("TPUREADY_UNSAFE_GUARD", "1")
    folder = Path("src") if where == "src" else tmp_path.resolve()
    (folder / "main.py").write_text("import neighbour\nneighbour.run()\n")
    (folder / "neighbour.py").write_text(f"def run():\n    {END}")
    Path("train.py").symlink_to(folder / "main.py")
    assert errors("train.py") == [(folder / "neighbour.py", 2)]


def test_an_exported_notebook_may_display():
    Path("train.py").write_text(f"# In[1]:\ndisplay(1)\ndisplay(2, display_id=True).update(3)\n{END}")
    assert errors("train.py") == [(Path("train.py"), 4)]


def test_deep_trees_run_as_they_do_in_python():
    total = "1" + " + 1" * 2799
    chain = "if x == 0: pass" + "\nelif x == 0: pass" * 600
    Path("neighbour.py").write_text(f"for _ in [0]:\n    x = {total}\n")
    last = f"if x == {total}: {END}"
    Path("train.py").write_text(f"from neighbour import x\n{chain}\n{last}")
    assert errors("train.py") == [(Path("train.py"), 603)]
