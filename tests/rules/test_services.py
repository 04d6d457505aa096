"""What a program meets on Colab, on Kaggle, on a pod and on TPU7x, and a program for PyTorch."""

import pytest
from rules.records import COMPILED, at, lowered, outcome, raised, report_on

from tpuready.checking.scanning import scanned
from tpuready.program import from_cells
from tpuready.records import tpus
from tpuready.records.evidence import Evidence
from tpuready.records.location import Location
from tpuready.records.observations import Ended, NotTaken, RetiredAddress
from tpuready.rules.conclusion import conclude
from tpuready.scan import notebook_services


def on_jax(source, *seen, tpu="colab"):
    """Return the severity and line of each finding for a program that makes no TPUStrategy."""
    found = notebook_services.findings([from_cells("train.py", [source])], tpus.find(tpu).platform, (), seen)
    return [(finding.severity, finding.location.line) for finding in found]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("import jax\nimport tensorflow as tf\ntf.data", [("error", 2)]),
        ("from tensorflow.data import Dataset", [("error", 1)]),
        ("import tf_keras", [("error", 1)]),
        ("import tensorflow\n!pip install tensorflow-cpu", [("error", 1)]),
        ("!pip install tensorflow-datasets -f https://example.org\nimport tensorflow", [("error", 2)]),
        ("!pip install tensorflow==2.15.0\nimport tensorflow", [("error", 1)]),
        ("!pip install tensorflow==2.15.0\nimport jax", [("warning", 1)]),
        ("def load():\n    import tensorflow\nload()", [("warning", 2)]),
        ("!pip install -r requirements.txt\nimport tensorflow", [("warning", 2)]),
        ("import os\nos.system('pip install tensorflow')\nimport tensorflow", [("warning", 3)]),
        ("!pip install -q tensorflow-cpu\nimport tensorflow", []),
        ("%pip install 'tensorflow>=2.16'\nimport tensorflow", []),
        ("!pip install tensorflow_text\nimport tensorflow", []),
        ("try:\n    import tensorflow as tf\nexcept ImportError:\n    tf = None\ntf and tf.data", []),
        ("def export():\n    import tensorflow", []),
        ("import tensorflow_datasets, keras", []),
    ],
)
def test_colab_has_no_tensorflow_unless_the_program_installs_one(source, expected):
    assert on_jax(source) == expected
    assert on_jax(source, tpu="kaggle") == on_jax(source, tpu="v5e-1") == []


def test_an_import_in_a_branch_that_did_not_run_is_harmless():
    source = "if USE_TF:\n    import tensorflow"
    assert on_jax(source) == [("error", 2)]
    assert on_jax(source, NotTaken(Location("train.py", 2, cell=1), 2)) == []


@pytest.mark.parametrize(
    ("packages", "says"),
    [
        ("tensorflow-tpu==2.18.0 libtpu==0.0.14", "Python 3.13"),
        ("'tensorflow-tpu<2.20' libtpu==0.0.14", "Python 3.13"),
        ("tensorflow-tpu==2.20.0", "aborts"),
        ("tensorflow-tpu libtpu", "aborts"),
    ],
)
def test_on_colab_only_one_tpu_build_of_tensorflow_works(packages, says):
    report = report_on(tpu="colab", source=f"!pip install {packages}\nimport tensorflow")
    (finding,) = report.findings
    assert (report.verdict, finding.code, finding.location.line) == ("blocked", "version-mismatch", 1)
    assert says in finding.message and "tensorflow-tpu==2.20.0 libtpu==0.0.14" in finding.help


def test_a_strategy_on_colab_is_reported_once():
    assert outcome(tpu="colab", source="import tensorflow") == ("blocked", ("error", "version-mismatch", 2))


def test_tensorflow_cannot_drive_tpu7x():
    assert outcome(tpu="tpu7x-8") == ("blocked", ("error", "version-mismatch", 2))
    assert outcome(tpu="v6e-8") == ("ready",)


@pytest.mark.parametrize("kind", ["variable", "probe", "no-name", "grpc"])
def test_a_pod_is_reached_by_its_name(kind):
    seen = RetiredAddress(kind, "TPU_NAME", (at(1),))
    assert '"local"' in report_on(seen, tpu="v5e-8").findings[0].help
    advice = report_on(seen, tpu="v4-16").findings[0].help
    assert "TPU_LOAD_LIBRARY=0" in advice and "local" not in advice


def without_torch(source, *seen):
    missing = raised("ModuleNotFoundError", "No module named 'torch'", name="torch")
    evidence = Evidence("train.py", tpus.find("v5e-8"), [missing, *seen, Ended()], {0: COMPILED})
    return conclude(evidence, scanned(evidence, [from_cells("train.py", [source])]), "a compiler")


@pytest.mark.parametrize(
    "source",
    [
        "import torch",
        "!pip install -U jax\nfrom torch import nn\nimport torch_xla.core.xla_model as xm",
        "import torch_xla, tensorflow as tf",
        "import lightning",
        "import os\nos.environ['KERAS_BACKEND'] = 'torch'\nimport keras",
    ],
)
def test_a_pytorch_program_gets_one_line(source):
    report = without_torch(source, RetiredAddress("variable", "COLAB_TPU_ADDR", (at(1),)))
    assert (report.verdict, report.findings) == ("inconclusive", ())
    assert [item.message for item in report.unchecked] == [report.reason]
    assert "PyTorch program" in report.reason


def test_a_program_that_only_loads_data_with_pytorch_is_checked():
    assert "pip install torch" in without_torch("import torch, jax").reason
    assert "pip install torch" in without_torch("import torch, a_jax_library", lowered()).reason
