"""A small world of files to damage, and a way to run code in each kind of guard."""

import contextlib
import os
import sqlite3
import subprocess
import tempfile
from pathlib import Path

import pytest

import tpuready
from tpuready.guard import kinds
from tpuready.guard.launch import Guard, Policy

PROGRAMS = Path(__file__).with_name("programs")


class World:
    def __init__(self, top):
        # Mount options give commas, colons and backslashes a meaning.
        self.top = top / ("a,b é" if os.name == "nt" else "a,b:c é")
        self.project, self.outside, self.home, self.sample = (
            self.top / name for name in ("project", "outside", "home", "sample")
        )
        self.temporary = top / "tmp"
        self.temporary.mkdir()
        self.mapped = f"/tpuready-test-{os.getpid()}/input"
        self.add(self.project, "train.py", "model.bin", "data/cats/0.txt", "data/dogs/0.txt")
        self.add(self.outside, *(f"{letter}.txt" for letter in "abcdef"), "tree/inner/a.txt")
        self.add(self.home, "notes.txt")
        self.add(self.sample, "a.txt")
        (self.project / "link").symlink_to(self.outside)
        (self.project / "shortcut.txt").symlink_to("../outside/c.txt")
        with (self.project / "large.bin").open("wb") as file:
            file.truncate(17 << 20)
        with contextlib.closing(sqlite3.connect(self.outside / "runs.db")) as database:
            database.execute("pragma synchronous = off").execute("create table runs (loss)")
        self.env = {
            **os.environ,
            "PYTHONPATH": os.pathsep.join([str(PROGRAMS), str(Path(tpuready.__file__).parents[1])]),
            "HOME": str(self.home),
            "USERPROFILE": str(self.home),
            "TMPDIR": str(self.temporary),
            "PYTHONIOENCODING": "utf-8",
            "PROJECT": str(self.project),
            "OUTSIDE": str(self.outside),
            "MAPPED": self.mapped,
        }

    def add(self, folder, *names):
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text("original")

    def snapshot(self):
        def state(path):
            status = path.lstat()
            return status.st_mode, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

        return {path: state(path) for path in self.top.rglob("*")}, os.listdir(self.temporary)

    def guard(self, **options):
        options.setdefault("maps", {self.mapped: self.sample})
        return Guard(Policy(self.project, self.project / "train.py", **options))

    def attempt(self, code, **options):
        with self.guard(**options) as guard:
            child = guard.start("guarded", self.env)
            out, err = child.communicate(code.encode(), timeout=300)
        return subprocess.CompletedProcess(code, child.returncode, out.decode().replace(os.linesep, "\n"), err.decode())

    def run(self, code, **options):
        result = self.attempt(code, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    def refusal(self, statement, **options):
        """Run a line that must raise, and give the guard's account of it."""
        code = f"try:\n {statement}\nexcept Exception as error:\n print(inside.refusal(error))\nelse:\n exit('passed')"
        return self.run(code, **options)

    @staticmethod
    def program(name):
        return (PROGRAMS / name).read_text()


@pytest.fixture
def world(tmp_path, monkeypatch):
    world = World(tmp_path.resolve())
    monkeypatch.setattr(tempfile, "tempdir", str(world.temporary))
    for name in ("TPUREADY_GUARD", kinds.CONSENT):
        monkeypatch.delenv(name, raising=False)
        world.env.pop(name, None)
    return world


@pytest.fixture
def open_world():
    """A world that other users can reach, unlike pytest's folders."""
    with tempfile.TemporaryDirectory() as top:
        os.chmod(top, 0o755)
        yield World(Path(top).resolve())


def _forcing(*names):
    """A forced guard that cannot be set up raises, and so fails its test."""
    linux = pytest.mark.only_on("linux", reason="this guard is the Linux kernel's")

    @pytest.fixture(params=[pytest.param(name, marks=() if name == "redirect" else linux) for name in names])
    def fixture(request, world, monkeypatch):
        monkeypatch.setenv("TPUREADY_GUARD", request.param)
        world.env["TPUREADY_GUARD"] = request.param
        if request.param == "redirect":
            monkeypatch.setenv(kinds.CONSENT, "1")
            world.env[kinds.CONSENT] = "1"
        return request.param

    return fixture


kind = _forcing("namespaces", "landlock", "redirect")
views = _forcing("landlock", "redirect")
by_default = _forcing("namespaces", "landlock")
# Landlock is "redirect" plus rules in the kernel, so most behaviour needs no run of its own there.
family = _forcing("namespaces", "redirect")
fallback = _forcing("redirect")
namespaces = _forcing("namespaces")
landlock = _forcing("landlock")
