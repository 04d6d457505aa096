"""What the user is told about a weaker guard, and the parts of the view that differ on Windows."""

import os
import re
from types import SimpleNamespace

import pytest

from tpuready.guard import kinds
from tpuready.guard.view import tensorflow_io
from tpuready.records.errors import UsageError


@pytest.mark.only_on("linux", reason="the settings are Linux's")
def test_the_notice_names_the_failure_and_the_setting_behind_it(tmp_path, monkeypatch):
    monkeypatch.delenv("TPUREADY_GUARD", raising=False)
    setting = tmp_path / "kernel/apparmor_restrict_unprivileged_userns"
    setting.parent.mkdir()
    for value, is_named in (("1\n", True), ("0\n", False)):
        setting.write_text(value)
        notice = kinds.limit("landlock", {"namespaces": "mount: Permission denied"}, tmp_path)
        assert "namespaces could not be used (mount: Permission denied)" in notice
        assert ("kernel.apparmor_restrict_unprivileged_userns=1" in notice) == is_named


def test_the_notice_says_when_the_kind_was_forced(world, fallback):
    with world.guard() as guard:
        assert "`redirect` is in use, because TPUREADY_GUARD asks for `redirect`" in guard.limit


@pytest.mark.parametrize(("system", "way"), [("darwin", "Linux container"), ("win32", "WSL 2")])
def test_other_systems_are_told_how_to_go_on(world, monkeypatch, system, way):
    monkeypatch.setattr(kinds, "sys", SimpleNamespace(platform=system))
    with pytest.raises(UsageError, match=f"only on Linux.*{way}.*TPUREADY_UNSAFE_GUARD=1"), world.guard():
        pass
    monkeypatch.setenv(kinds.CONSENT, "1")
    with world.guard() as guard:
        assert guard.kind == "redirect" and "can change your files" in guard.limit


def test_naming_the_kind_without_the_kernels_help_is_no_consent(world, monkeypatch):
    monkeypatch.setenv("TPUREADY_GUARD", "redirect")
    with pytest.raises(UsageError, match=r"Unset TPUREADY_GUARD.*TPUREADY_UNSAFE_GUARD=1"), world.guard():
        pass


def test_a_landlock_that_cannot_deny_truncation_is_not_used(world, landlock, monkeypatch):
    monkeypatch.setattr("tpuready.guard.linux.call", lambda *arguments: 2)
    with pytest.raises(UsageError, match=r"Linux 6\.2.*truncated.*TPUREADY_UNSAFE_GUARD=1"), world.guard():
        pass
    assert os.listdir(world.temporary) == []


@pytest.mark.parametrize(
    ("path", "viewed", "shown"),
    [
        (r"D:\data\a", r"C:\s\root\D\data\a", r"D:\data\a"),
        ("D:/data/a", r"C:\s\root\D\data/a", r"D:\data/a"),
        ("/kaggle/input", r"C:\s\root\C\kaggle/input", r"C:\kaggle/input"),
        (r"C:\s\root\D\a", r"C:\s\root\D\a", r"D:\a"),
        (r"data\a", r"data\a", r"data\a"),
    ],
)
def test_paths_with_drives_reach_the_view_from_inside_a_graph(path, viewed, shown):
    for pattern, replacement in tensorflow_io.into_view(r"C:\s\root", "C:"):
        path = re.sub(pattern, replacement, path)
    assert path == viewed
    assert re.sub(*tensorflow_io.out_of_view(r"C:\s\root", "C:"), path) == shown
