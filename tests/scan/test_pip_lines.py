import pytest

from tpuready.program import from_cells
from tpuready.scan.pip_lines import install_findings, requirements


def notebook(*cells):
    return from_cells("n.ipynb", cells)


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        (
            "!pip install -qU TF_Keras==2.20.* 'jax[tpu]>=0.7' -f wheels  # and more",
            {"tf-keras": "==2.20.*", "jax": ">=0.7"},
        ),
        ("%pip -q install a \\\n  b~=1.2 -r requirements.txt --index-url=x", {"a": "", "b": "~=1.2"}),
        ("pip install a", {"a": ""}),
        ("!{sys.executable} -m pip install a>=2 > log 2>&1 && uv pip install b; ls c", {"a": "", "b": ""}),
        ("!pip install a==1 b\n!pip install a\n!pip uninstall -y b", {"a": "==1"}),
        ("!/usr/bin/pip3 install /wheels/a-2.9.1-py3-none-any.whl ./src $name", {"a": "==2.9.1"}),
        ("%%bash\n# pip install no\npip install \\\n a", {"a": ""}),
        ("get_ipython().system('pip install a')", {"a": ""}),
        ("!echo pip install a\n!pip show a\n!pip\n!pip install 'a\n# !pip install a", {}),
        ("%%perl\npip install a", {}),
    ],
)
def test_installs(cell, expected):
    assert {name: str(each.requirement.specifier) for name, each in requirements(notebook(cell)).items()} == expected


@pytest.mark.parametrize(
    ("packages", "severities"),
    [
        ("tensorflow-tpu==2.20.0 libtpu==0.0.14 tf_keras==2.20.1", []),
        ("tensorflow-tpu 'libtpu<0.0.15'", []),
        ("tensorflow==2.18.0 tensorflow-tpu==2.18.0", ["note"]),
        ("jax==0.12.2 libtpu==0.0.55", []),
        ("jax==0.11.2 libtpu==0.0.50", []),
        ("jax==0.12.2 libtpu==0.0.50", ["warning"]),
        ("jax==0.9.0.1 libtpu==0.0.35", ["warning"]),
        ("-U 'jax[tpu]' keras tensorflow-cpu", []),
        ("jax flax tf_keras tensorflow~=2.16", []),
        ("tensorflow-tpu", ["warning"]),
        ("-U tensorflow-tpu libtpu", ["error"]),
        ("tensorflow-tpu==2.20.0 libtpu==0.0.55", ["error"]),
        ("tensorflow-tpu==2.22.0", ["warning"]),
        ("tensorflow-tpu libtpu==0.0.14 tf-keras", ["warning"]),
        ("tensorflow==2.20.* tf_keras~=2.16.0", ["warning"]),
        ("jax==0.10.2 libtpu==0.0.17", ["warning"]),
        ("--upgrade jax", ["warning"]),
    ],
)
def test_only_a_proven_abort_is_an_error(packages, severities):
    assert [finding.severity for finding in install_findings(notebook(f"!pip install {packages}"))] == severities


def test_a_finding_points_at_the_later_line_and_notes_the_earlier():
    (finding,) = install_findings(
        notebook("!pip install tensorflow-tpu", "%%sh\nls \\\n -l\npip install libtpu==0.0.55")
    )
    assert (finding.code, str(finding.location)) == ("version-mismatch", "n.ipynb:cell 2:4")
    assert [str(related.location) for related in finding.related] == ["n.ipynb:cell 1:1"]
    assert "libtpu==0.0.14" in finding.help
