"""A check in a warm child gives the report of a cold one, or the warm child is not used."""

import contextlib
import os
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from tpuready.checking import Options, check_program
from tpuready.checking.standby import NextCheck, Standby
from tpuready.program import from_cells, load

OPTIONS = Options(tpu="v5e-1", compiler="xla")
KINDS = ("", "redirect")
FRAME = """\
import __main__, os, colorsys
import frame_base
try:
    import frame_plugin
    PLUGIN = True
except ImportError:
    PLUGIN = False
MODE = os.environ.get("FRAME_MODE")
os.environ["FRAME_LOADED"] = "1"
"""


@pytest.fixture(autouse=True)
def installed(tmp_path, monkeypatch):
    """Install a small framework that reads the environment as it is imported."""
    packages = tmp_path / "site-packages"
    (packages / "frame").mkdir(parents=True)
    (packages / "frame/__init__.py").write_text(FRAME)
    (packages / "frame/extra.py").write_text("VALUE = 7")
    (packages / "frame_base.py").write_text("NAME = 'installed'")
    (packages / "frame_broken.py").write_text("raise ImportError('no')")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(packages), *filter(None, [os.environ.get("PYTHONPATH")])]))
    monkeypatch.syspath_prepend(packages)
    monkeypatch.setattr("tpuready.compiler.service.Compiler.warm_up", lambda compiler: None)  # these have no steps
    return packages


@pytest.fixture
def standby():
    with Standby(NextCheck.LATER) as standby:
        yield standby
    assert not psutil.Process().children(recursive=True)


def save(name, text):
    """Replace a file, as most editors do."""
    Path("draft").write_text(text)
    os.replace("draft", name)


def value_of(standby, lines, expression):
    """Check a program that ends by raising the value of an expression."""
    save("train.py", f"{lines}\nraise RuntimeError('<<%s>>' % (({expression}),))\n")
    (finding,) = check_program(load("train.py"), OPTIONS, standby=standby).findings
    standby.prepare()
    return finding.message.partition("<<")[2].partition(">>")[0]


@pytest.mark.parametrize("kind", KINDS)
def test_a_warm_child_sees_the_files_as_they_are_now(standby, monkeypatch, kind):
    monkeypatch.setenv("TPUREADY_GUARD", kind)
    monkeypatch.setenv("TPUREADY_UNSAFE_GUARD", "1")
    lines = "import os, frame, model\nopen('log', 'a').write('x')"
    shown = "model.SIZE, open('notes').read(), sorted(os.listdir()), open('log').read()"
    for name, text in {"model.py": "SIZE = 1", "notes": "old", "gone": ""}.items():
        save(name, text)
    assert value_of(standby, lines, shown) == "(1, 'old', ['gone', 'log', 'model.py', 'notes', 'train.py'], 'x')"
    save("model.py", "SIZE = 2")
    Path("notes").write_text("new")
    os.rename("gone", "come")
    assert value_of(standby, lines, shown) == "(2, 'new', ['come', 'log', 'model.py', 'notes', 'train.py'], 'x')"
    assert standby.was_warm, standby.why_cold
    assert not Path("log").exists()


def test_a_warm_child_serves_a_notebook_whose_framework_imports_ipython_too(standby, installed):
    (installed / "frame/extra.py").write_text("import IPython.display, traitlets\nSHELL = IPython.get_ipython()")
    Path("inner").mkdir()
    Path("train.ipynb").touch()
    last = "raise RuntimeError(frame.extra.SHELL is get_ipython(), _, os.path.isfile('train.ipynb'))"
    for _ in range(2):
        notebook = from_cells("train.ipynb", ["import os, frame.extra", "%cd inner\n%cd -\n1 + 1", last])
        (finding,) = check_program(notebook, OPTIONS, standby=standby).findings
        standby.prepare()
        assert "(True, 2, True)" in finding.message
    assert standby.was_warm, standby.why_cold


def test_the_imports_stay_hidden_until_the_program_makes_them(standby):
    lines = """\
import importlib.util, os, sys
seen = ['frame' in sys.modules, os.environ.get('FRAME_LOADED'), os.environ.get('FRAME_MODE')]
seen += [os.path.basename(importlib.util.find_spec('frame').origin)]
os.environ['FRAME_MODE'] = 'a'
import frame
seen += [hasattr(frame, 'extra'), os.environ['FRAME_LOADED']]
from frame import extra
seen += [sys.modules['frame.extra'] is extra is frame.extra, frame.MODE, frame.__main__.seen is seen]"""
    expected = "[False, None, None, '__init__.py', False, '1', True, 'a', True]"
    assert [value_of(standby, lines, "seen") for _ in range(2)] == [expected] * 2
    assert standby.was_warm, standby.why_cold


def test_a_warm_child_is_not_used_after_other_settings(standby):
    lines = "import settings\nimport frame"
    for mode, is_warm in (("a", False), ("b", False), ("b", True)):
        save("settings.py", f"import os\nos.environ['FRAME' + '_MODE'] = {mode!r}")
        assert (value_of(standby, lines, "frame.MODE"), standby.was_warm) == (mode, is_warm)
    save("settings.py", "")
    assert value_of(standby, lines, "frame.MODE") == "None"
    assert "environment variables" in standby.why_cold


@pytest.mark.parametrize(
    ("file", "expression"),
    [
        ("frame_base.py", "frame.frame_base.NAME == 'own'"),
        ("frame_plugin.py", "frame.PLUGIN"),
        ("colorsys.py", "hasattr(frame.colorsys, 'NAME')"),
    ],
)
def test_a_warm_child_is_not_used_if_a_module_of_the_users_shadows_one(standby, file, expression):
    assert value_of(standby, "import frame", expression) == "False"
    save(file, "NAME = 'own'")
    assert value_of(standby, "import frame", expression) == "True"
    assert f"another {file.removesuffix('.py')}" in standby.why_cold


def test_a_warm_child_is_not_used_after_other_imports_or_packages(standby, installed):
    assert value_of(standby, "import frame", "frame.PLUGIN") == "False"
    assert value_of(standby, "import sys, frame_base", "'frame' in sys.modules") == "False"
    assert "imports have changed" in standby.why_cold
    (installed / "frame-2.0.dist-info").mkdir()
    (installed / "frame_base.py").write_text("NAME = 'upgraded'")
    assert value_of(standby, "import sys, frame_base", "frame_base.NAME") == "upgraded"
    assert "installed packages" in standby.why_cold


def test_an_import_that_a_warm_child_cannot_make_is_left_to_the_program(standby):
    lines = "import frame\ntry:\n    import frame_broken\nexcept ImportError:\n    pass"
    warmth = [(value_of(standby, lines, "frame.MODE"), standby.was_warm)[1] for _ in range(3)]
    assert warmth == [False, False, True]


def test_a_killed_warm_child_is_replaced(standby):
    value_of(standby, "import frame", "1")
    for child in psutil.Process().children():
        with contextlib.suppress(psutil.NoSuchProcess):
            child.kill()
    assert value_of(standby, "import frame", "2") == "2"
    assert not standby.was_warm


def test_a_warm_child_that_outlasts_the_time_limit_is_not_used_again(standby, installed):
    save("train.py", "import frame")
    check_program(load("train.py"), OPTIONS, standby=standby)
    (installed / "frame_base.py").write_text("import time; time.sleep(600)")
    standby.prepare()
    report = check_program(load("train.py"), replace(OPTIONS, timeout=0.2), standby=standby)
    assert "time limit" in report.reason
    (installed / "frame_base.py").write_text("")
    assert value_of(standby, "import frame", "1") == "1"


def test_a_warm_child_can_start_beside_the_first_check():
    with Standby(NextCheck.AT_ONCE) as standby:
        for is_warm in (False, True, True):
            save("train.py", "import frame\nimport frame.extra")
            check_program(load("train.py"), OPTIONS, standby=standby)
            assert standby.was_warm == is_warm
    assert not psutil.Process().children(recursive=True)
