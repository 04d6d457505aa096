"""The places where people work: pytest, pre-commit and a notebook."""

import json
import sys
from pathlib import Path

import pytest

import tpuready
from tpuready.notebook import as_run

RETIRED = "import os\n# for the TPUStrategy\nos.environ['COLAB_TPU_ADDR']\n"


def test_check_returns_the_report_and_raises_for_bad_input():
    Path("train.py").write_text(RETIRED)
    report = tpuready.check("train.py", tpu="v3-8")
    assert (report.verdict, report.tpu, report.findings[0].location.line) == ("blocked", "v3-8", 3)
    with pytest.raises(ValueError, match=r"absent\.py"):
        tpuready.check("absent.py")


@pytest.mark.parametrize(
    ("history", "identities", "expected"),
    [
        (["a = 1", "b = a", "a = 1"], {}, [(3, "a = 1"), (2, "b = a")]),
        (["a = 1", "b = a", "a = 2"], {1: "x", 2: "y", 3: "x"}, [(3, "a = 2"), (2, "b = a")]),
        (["a = 1", "b = a", "a = 1", "a = 2"], {3: "x", 4: "x"}, [(4, "a = 2"), (2, "b = a")]),
        (["a += 1", "a += 1"], {1: "x", 2: "y"}, [(1, "a += 1"), (2, "a += 1")]),
    ],
)
def test_a_cell_that_is_run_again_takes_its_earlier_place(history, identities, expected):
    assert [(cell.number, cell.source.strip()) for cell in as_run(history, identities).cells] == expected


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_the_magic_shows_the_report_in_a_real_kernel(folder, monkeypatch):
    from jupyter_client.manager import KernelManager

    spec = folder.parent / "kernels" / "here"
    spec.mkdir(parents=True)
    argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    (spec / "kernel.json").write_text(json.dumps({"argv": argv, "display_name": "here", "language": "python"}))
    for name in ("JUPYTER_PATH", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"):
        monkeypatch.setenv(name, str(folder.parent))
    manager = KernelManager(kernel_name="here", transport="ipc", ip="socket")
    manager.start_kernel()
    client, messages = manager.client(), []
    try:
        client.start_channels()
        client.wait_for_ready(120)
        for cell in ("import os", "x = '<b>', os.environ['COLAB_TPU_ADDR']", "%load_ext tpuready"):
            client.execute_interactive(cell, timeout=120, output_hook=lambda message: None)
        for cell in ("%tpuready --tpu v3-8", "%tpuready --tpu v9", "%tpuready --format html"):
            client.execute_interactive(cell, timeout=120, output_hook=messages.append)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    shown, page = [message["content"]["data"] for message in messages if message["msg_type"] == "display_data"]
    assert "notebook:cell 2:1" in shown["text/plain"] and "blocked: 1 error (1 fixable) on v3-8" in shown["text/plain"]
    assert "&lt;b&gt;" in shown["text/html"]
    assert page["text/html"].startswith('<div class="tpuready-page">') and "&lt;b&gt;" in page["text/html"]
    assert any("unknown TPU" in message["content"].get("text", "") for message in messages)
