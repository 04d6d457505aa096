"""The pre-commit hook: which files it checks, when it fails, and its one document."""

import json
from pathlib import Path

import pytest

from tpuready.checking import selection
from tpuready.checking.selection import TpuUse
from tpuready.cli import hook
from tpuready.program import load

RETIRED = "import os\n# for the TPUStrategy\nos.environ['COLAB_TPU_ADDR']\n"


def save(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(".ipynb") and not text.startswith("{"):
            cell = {"cell_type": "code", "metadata": {}, "source": text, "outputs": []}
            text = json.dumps({"nbformat": 4, "nbformat_minor": 4, "metadata": {}, "cells": [cell]})
        Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return list(files)


@pytest.fixture(autouse=True)
def keras_on_tensorflow(monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "tensorflow")


@pytest.mark.parametrize(
    "files",
    [
        {"p.py": "from jax import pmap"},
        {"p.py": "import os, jax as j"},
        {"p.py": "from jax.sharding import *"},
        {"p.py": "def main():\n    import jax.numpy"},
        {"p.py": "from flax import nnx"},
        {"p.py": "from orbax import checkpoint"},
        {"p.py": "import jax\ndef broken(:"},
        {"p.py": "from tpuready import Trainer as T"},
        {"p.py": "import tpuready as tr\ntr.connect()"},
        {"p.py": "from tensorflow.distribute import TPUStrategy as S"},
        {"p.py": "import tensorflow as tf\ntf.tpu.experimental.initialize_tpu_system()"},
        {"p.py": "from keras.distribution import set_distribution as use"},
        {"p.py": "import os\nos.environ['KERAS_BACKEND'] = 'jax'\nimport keras"},
        {"p.py": "from lib.steps import *", "lib/steps.py": "from . import base", "lib/base.py": "import jax"},
        {"scripts/p.py": "from lib import steps", "lib/__init__.py": "", "lib/steps.py": "import jax"},
        {"p.ipynb": "%%time\n!ls\nfrom jax import pmap"},
        {"p.ipynb": "%%writefile train.py\nimport jax"},
        {"p.ipynb": "%run steps.py", "steps.py": "import jax"},
    ],
)
def test_a_tpu_program_is_known_by_what_it_imports(files):
    assert selection.tpu_use(load(save(files)[0])) == TpuUse.YES


@pytest.mark.parametrize(
    ("source", "use"),
    [
        ("import numpy, os\n# no jax here\nOUTPUT = 'a tpu is fast'", TpuUse.NO),
        ("import tensorflow as tf\nOUTPUT = tf.ones(1)", TpuUse.POSSIBLE),
        ("import keras", TpuUse.POSSIBLE),
        ("import importlib\nimportlib.import_module(name)", TpuUse.POSSIBLE),
        ("import sys\nsys.path.append(folder)\nimport a_module_in_it", TpuUse.POSSIBLE),
        ("import a_package_that_nobody_has", TpuUse.NO),
    ],
)
def test_other_files_are_rehearsed_only_if_their_text_cannot_tell(source, use):
    assert selection.tpu_use(load(save({"p.py": source})[0])) == use


def test_keras_on_jax_takes_a_tpu_unasked(monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    assert selection.tpu_use(load(save({"p.py": "import keras"})[0])) == TpuUse.YES


@pytest.mark.slow
def test_pmap_under_its_own_name_is_blocked(capsys):
    source = "import numpy as np\nfrom jax import pmap\npmap(lambda x: x * 2)(np.ones((9, 2)))\n"
    assert hook.run(save({"p.py": source})) == 1
    assert "p.py:3" in capsys.readouterr().out


def test_the_hook_reports_on_tpu_programs_alone(capsys):
    save({"far/away.py": RETIRED, "package/set_up.py": RETIRED})
    files = {
        "train.py": RETIRED,
        "by_path.py": "import sys\nsys.path.append('far')\nimport away",
        "package/relative.py": "from . import set_up",
        "package/absolute.py": "import package.set_up",
        "other.py": "1 / 0",
        "dynamic.py": "__import__('json').loads('{')",
        "__init__.py": "",
        "latin.py": b"name = '\xe9'",
    }
    assert hook.run(["--tpu", "v2-8", "--format", "json", *save(files)]) == 1
    report = json.loads(capsys.readouterr().out)
    verdicts = [(each["path"], each["verdict"], each["tpu"]) for each in report["programs"]]
    assert verdicts == [(name, "blocked", "v2-8") for name in list(files)[:4]]
    assert [each["path"] for each in report["findings"]] == ["train.py", "far/away.py", "package/set_up.py"]


def test_a_module_of_helpers_fails_only_with_strict():
    files = save({"helpers.py": "TPUStrategy = None"})
    assert [hook.run([*flags, *files]) for flags in ([], ["--strict"])] == [0, 1]


@pytest.mark.parametrize(
    "files",
    [
        {"p.py": "import sys\nsys.exit('usage: p.py DATA')\nimport jax"},
        {"p.py": "from jax import pmap".encode("utf-16")},
        {"p.ipynb": '{"cells": [\n<<<<<<< HEAD\n"x = 1\\njax.jit"'},
    ],
)
def test_a_tpu_program_that_could_not_be_checked_does_not_pass(files, capsys):
    assert hook.run(save(files)) == 1
    printed = capsys.readouterr()
    assert "inconclusive" in printed.out and "could not be checked" in printed.err


@pytest.mark.parametrize("count", [0, 2])
def test_any_number_of_files_gives_one_document(count, capsys):
    files = save({f"{number}.py": RETIRED for number in range(count)})
    assert hook.run(["--format", "sarif", *files]) == int(count > 0)
    (run,) = json.loads(capsys.readouterr().out)["runs"]
    places = [result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] for result in run["results"]]
    assert places == files == [each["path"] for each in run["properties"]["programs"]]
    assert all(run["tool"]["driver"]["rules"][each["ruleIndex"]]["id"] == each["ruleId"] for each in run["results"])
    hook.run(["--format", "html", *files])
    page = capsys.readouterr().out
    assert (page.count("<!DOCTYPE"), page.count("<h1>")) == (1, count)
