"""A skipped test counts as failed, unless a mark says that this machine cannot have what it needs."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

TESTS = """\
import pytest

@pytest.mark.only_on("no-such-system", reason="it needs one")
def test_other_system(): assert False

@pytest.mark.only_on("linux", "darwin", "win32", reason="it needs any")
def test_this_system(): pytest.skip("no guard")

def test_framework(): pytest.importorskip("no_such_framework")

@pytest.mark.skipif(True, reason="it is inconvenient")
def test_condition(): pass
"""


def test_only_a_mark_excuses_a_skip(tmp_path):
    shutil.copy(Path(__file__).with_name("conftest.py"), tmp_path)
    (tmp_path / "test_some.py").write_text(TESTS)
    done = subprocess.run([sys.executable, "-m", "pytest", "-v"], cwd=tmp_path, capture_output=True, text=True)
    assert dict(re.findall(r"::test_(\w+) ([A-Z]+)", done.stdout)) == {
        "other_system": "SKIPPED",
        "this_system": "FAILED",
        "framework": "FAILED",
        "condition": "ERROR",
    }
