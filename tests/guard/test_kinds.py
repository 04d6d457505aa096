"""What the user is told about a weaker guard, and the parts of the view that differ on Windows."""

import os
import re
import sys

import pytest

from tpuready.guard import kinds, proxies, tensorflow_io


@pytest.mark.skipif(sys.platform != "linux", reason="the settings are Linux's")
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
        assert "`redirect` is in use, because TPUREADY_GUARD asks for it" in guard.limit


def test_without_symbolic_links_a_check_still_starts(world, monkeypatch):
    def forbidden(*arguments):
        raise OSError("A required privilege is not held by the client")

    monkeypatch.setattr(kinds, "candidates", lambda: ["redirect", "copy"])
    monkeypatch.setattr(proxies.raw, "symlink", forbidden)
    with world.guard() as guard:
        monkeypatch.undo()
        assert guard.kind == "copy"
        assert "symbolic links could not be used (A required privilege" in guard.limit
        code = b"import os; open('model.bin', 'a').write('!'); print(open('model.bin').read(), os.listdir('data/cats'))"
        assert guard.start("guarded", world.env).communicate(code)[0].strip() == b"original! ['0.txt']"
    assert (world.project / "model.bin").read_text() == "original"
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
