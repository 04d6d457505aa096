import pytest

from tpuready import masking
from tpuready.masking.matching import Secrets


@pytest.fixture(autouse=True)
def knows_no_secret(tmp_path, monkeypatch):
    """Start in an empty folder with a filter that has learned nothing, and keep what it learns from other tests."""
    monkeypatch.setattr(masking, "_secrets", Secrets())
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("TPUREADY_CACHE", str(tmp_path / "cache"))
