"""`tpuready check` on programs that need no framework: bad input, odd programs and odd files."""

import contextlib
import json
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tpuready.offline import NO_METADATA

COMMAND = [Path(sys.executable).with_name("tpuready"), "check"]
posix_only = pytest.mark.only_on("linux", "darwin", reason="needs signals or fork")


def check(source, *flags, name="train.py"):
    if source is not None:
        Path(name).write_bytes(source.encode() if isinstance(source, str) else source)
    return subprocess.run([*COMMAND, name, *flags], capture_output=True, text=True, timeout=120, check=False)


def reported(source, *flags, **options):
    done = check(source, "--format", "json", *flags, **options)
    report = json.loads(done.stdout)
    assert done.returncode == {"ready": 0, "inconclusive": 3}.get(report["verdict"], 1)
    return report


@pytest.fixture(autouse=True)
def leaves_nothing(folder):
    yield
    assert list((folder.parent / "scratch").iterdir()) == []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.pid != psutil.Process().pid:
                assert process.environ().get("TMPDIR") != str(folder.parent / "scratch")


@pytest.mark.parametrize(
    ("source", "name", "flags", "says"),
    [
        (None, "train.py", [], "train.py"),
        ("", "train.py", [], "train.py"),
        (b"\x00\x01\xff" * 99, "train.py", [], "train.py"),
        ('{"cells": [', "train.ipynb", [], "train.ipynb"),
        ("pass", "train.py", ["--tpu", "v5e8"], "did you mean v5e-8"),
        ("pass", "train.py", ["--timeout", "0"], "--timeout"),
        ("pass", "train.py", ["--map", "gs://bucket"], "FROM=DIR"),
        ("pass", "train.py", ["--map", "gs://bucket=nowhere"], "not a folder"),
        ("pass", "train.py", ["--max-memory", "lots"], "such as 6G"),
        ("pass", "train.py", ["--max-scratch", "0"], "--max-scratch"),
        ("pass", "train.py", ["--epochs", "3"], "--epochs"),
    ],
)
def test_wrong_usage_is_one_line_and_exit_code_2(source, name, flags, says):
    done = check(source, *flags, name=name)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert says in done.stderr


@pytest.mark.parametrize(
    ("source", "says"),
    [
        ("print('hello')", "without sending a step"),
        ("input()", "standard input"),
        ("import sys; print('usage: x'); sys.exit(2)", "exit(2) at train.py:1"),
        ("import os; os._exit(5)", "exit code 5"),
        pytest.param("import os; os.kill(os.getpid(), 9)", "SIGKILL", marks=posix_only),
        ("import a_package_that_nobody_has", "cannot be imported"),
    ],
)
def test_a_program_that_stops_early_is_inconclusive_with_the_reason(source, says):
    report = reported(source)
    assert (report["verdict"], report["findings"]) == ("inconclusive", [])
    assert says in report["unchecked"][0]["message"]


def test_a_syntax_error_is_a_finding_at_its_line():
    (finding,) = reported("x = 1\ndef f(:\n")["findings"]
    assert (finding["code"], finding["line"]) == ("program-error", 2)


def test_a_bug_in_a_sibling_module_shows_the_users_frames_only(folder):
    (folder / "café données").mkdir()
    (folder / "café données/helper.py").write_text("import json\n\ndef read(text):\n    return json.loads(text)\n")
    source = "\ufeff# é\r\nimport sys, helper\r\nhelper.read(sys.argv[2])\r\n"
    (finding,) = reported(source, "--", "--text", "{", name="café données/train.py")["findings"]
    places = [(each["path"], each["line"]) for each in (finding, *finding["related"])]
    assert places == [("café données/helper.py", 4), ("café données/train.py", 3)]


HANGS = """
import os, subprocess, sys, time
os.environ["COLAB_TPU_ADDR"]
print("hanging")
time.sleep(600)
"""


@pytest.mark.slow
def test_a_hang_ends_at_the_time_limit_and_keeps_the_findings():
    report = reported(HANGS, "--timeout", "8")
    assert [each["code"] for each in report["findings"]] == ["tpu-address"]
    assert "train.py:5" in report["unchecked"][0]["message"]


@posix_only
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_gives_the_findings_so_far(number):
    Path("train.py").write_text(HANGS.replace('print("hanging")', 'time.sleep(0.3); print("hanging")'))
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*COMMAND, "train.py", "--verbose"], **options) as process:
        while "hanging" not in process.stderr.readline():
            assert process.poll() is None
        process.send_signal(number)
        out, errors = process.communicate(timeout=60)
    assert process.returncode == 1
    assert "tpu-address" in out and "interrupted" in out and "Traceback" not in errors


def test_the_program_gets_settings_that_keep_it_from_cloud_metadata(monkeypatch):
    for name in NO_METADATA:
        monkeypatch.delenv(name)
    done = check(f"import os; print({{name: os.environ[name] for name in {list(NO_METADATA)}}})", "--verbose")
    assert str(dict(NO_METADATA)) in done.stderr


def test_the_users_files_stay_and_the_report_alone_is_printed(folder):
    (folder / "best.keras").write_text("trained")
    report = reported("print('noise'); open('best.keras', 'w').write('x'); assert open('best.keras').read() == 'x'")
    assert report["findings"] == []
    assert {path.name: path.stat().st_size for path in folder.glob("*.keras")} == {"best.keras": 7}


def test_verbose_output_that_nobody_reads_does_not_hold_the_check_up():
    Path("train.py").write_text("for _ in range(5000): print('x' * 99)\n1 / 0")
    pipe = subprocess.PIPE
    with subprocess.Popen([*COMMAND, "train.py", "--verbose", "--timeout", "60"], stdout=pipe, stderr=pipe) as process:
        process.stderr.close()
        assert b"ZeroDivisionError" in process.stdout.read()
    assert process.returncode == 1


def test_a_function_that_the_guard_could_not_redirect_is_listed(monkeypatch):
    monkeypatch.setenv("TPUREADY_GUARD", "redirect")
    monkeypatch.setenv("TPUREADY_UNSAFE_GUARD", "1")
    Path("cv2.py").write_text("def imread(filename): ...")
    (message,) = [each["message"] for each in reported("import cv2")["unchecked"] if each["code"] == "guard"]
    assert "cv2.imwrite" in message and "cv2.imread," not in message
