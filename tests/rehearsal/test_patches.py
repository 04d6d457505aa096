"""The patcher, and the private names of the frameworks that the rehearsal relies on."""

import ast
import json
import os
import subprocess
import sys
import types
from pathlib import Path

import pytest

import tpuready.rehearsal
from tpuready.patching import ChangedSignature, MissingTarget, Patcher

INSTALL_EVERYTHING = """
import json
from tpuready.program import from_cells
from tpuready.records import tpus
from tpuready.rehearsal.__main__ import install
from tpuready.rehearsal.job import Job
from tpuready.rehearsal.session import Session

session = Session(Job(from_cells("train.py", ["pass"]), tpus.find("v5e-8"), arguments=("gs://bucket",)), print)
install(session)
import jax, keras, pandas, tensorflow as tf, tf_keras
jax.devices()
tf.io.read_file(tf.io.gfile.__file__)
print(json.dumps({"targets": session.patcher.targets, "absent": session.patcher.absent}))
"""


def test_a_missing_target_is_an_error_unless_it_is_declared_optional():
    patcher, library = Patcher(), types.ModuleType("library")
    library.double = lambda value: 2 * value
    patcher.around(library, "double")(lambda original, value: original(value) + 1)
    patcher.replace(library, "renamed", 1, optional=True)
    with pytest.raises(MissingTarget, match=r"library\.gone"):
        patcher.around(library, "gone")(print)
    assert (library.double(4), patcher.targets, patcher.absent) == (9, ["library.double"], ["library.renamed"])
    assert not hasattr(library, "renamed")


def test_a_wrong_call_is_the_callers_and_a_changed_signature_is_the_patchs():
    library = types.ModuleType("library")
    library.scale = lambda value, factor=2: factor * value
    Patcher().around(library, "scale")(lambda original, value: original(value))
    with pytest.raises(TypeError):
        library.scale(1, 2, 3)
    with pytest.raises(ChangedSignature, match=r"library\.scale"):
        library.scale(1, factor=3)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["tensorflow", "jax"])
def test_every_private_name_exists_in_the_tested_versions_even_the_optional_ones(backend):
    environment = os.environ | {"KERAS_BACKEND": backend}
    done = subprocess.run([sys.executable, "-c", INSTALL_EVERYTHING], env=environment, capture_output=True, text=True)
    *observations, summary = done.stdout.splitlines() or [done.stderr]
    patches = json.loads(summary)
    assert (observations, patches["absent"]) == ([], [])
    assert {"jax", "keras", "tf_keras", "tensorflow", "pandas"} <= {
        name.partition(".")[0] for name in patches["targets"]
    }


def test_the_rehearsal_keeps_its_state_in_the_session():
    def is_empty_container(value):
        is_call = isinstance(value, ast.Call) and not value.args and not value.keywords
        return is_call or (isinstance(value, ast.List | ast.Dict) and ast.unparse(value) in ("[]", "{}"))

    found = []
    for path in Path(tpuready.rehearsal.__file__).parent.rglob("*.py"):
        tree = ast.parse(path.read_text(encoding="utf-8"))
        found += [(path.name, *node.names) for node in ast.walk(tree) if isinstance(node, ast.Global)]
        for node in (node for node in tree.body if isinstance(node, ast.Assign | ast.AnnAssign)):
            name = ast.unparse(node.target if isinstance(node, ast.AnnAssign) else node.targets[0])
            if name.islower() and (node.value is None or is_empty_container(node.value)):
                found.append((path.name, name))
    assert found == []
