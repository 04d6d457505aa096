"""Overwrites, renames and deletes the files of a test's `world` with the standard library, and reads them back."""

import glob
import io
import os
import shutil
import sqlite3
import tarfile
import tempfile
import zipfile
from multiprocessing.pool import ThreadPool
from pathlib import Path

home, outside, project = Path.home(), Path(os.environ["OUTSIDE"]), Path(os.environ["PROJECT"])
mapped = Path(os.environ["MAPPED"])

for path in (Path("model.bin"), project / "data/cats/0.txt", home / "notes.txt", outside / "a.txt", mapped / "a.txt"):
    assert path.read_text() == "original", path
    with open(path, "a") as file:
        assert os.fspath(file.name) == str(path)
        file.write(" and more")
    assert path.read_text() == "original and more"
    path.write_text("new")
    assert path.read_text() == "new"
    os.chmod(path, 0o600)
    os.utime(path, (0, 0))
    os.truncate(path, 1)
    assert (path.stat().st_size, path.stat().st_mode & 0o777) == (1, 0o666 if os.name == "nt" else 0o600)
assert (project / "model.bin").read_text() == Path("../project/model.bin").read_text() == "n"
assert Path("data/cats/0.txt").read_text() == "n"

Path("link/b.txt").write_text("through a link")
Path("shortcut.txt").write_text("through another")
assert (outside / "b.txt").read_text() == "through a link"
assert (outside / "c.txt").read_text() == "through another"
assert os.path.islink("link") and os.readlink("link") == str(outside)
os.symlink(outside / "d.txt", "made")
Path("made").write_text("through a new link")
assert (outside / "d.txt").read_text() == "through a new link"
with io.FileIO(outside / "d.txt", "w") as raw, open(outside / "e.txt", "rb") as buffered:
    raw.write(b"raw")
    assert isinstance(buffered.raw, io.FileIO) and isinstance(raw, io.RawIOBase)
    assert os.fspath(raw.name) == str(outside / "d.txt")
assert (outside / "d.txt").read_text() == "raw"
os.link(outside / "e.txt", outside / "hard")
(outside / "hard").write_text("through a hard link")

assert not os.path.islink("data") and not os.path.islink("large.bin")
walked = sorted(os.path.join(top, name) for top, _, names in os.walk("data") for name in names)
assert walked == sorted(glob.glob("data/*/*.txt"))
assert walked == [os.path.join("data", name, "0.txt") for name in ("cats", "dogs")]
assert sorted(map(str, project.glob("data/**/*.txt"))) == [str(project / name) for name in walked]
shutil.copytree("data", outside / "copy")
with zipfile.ZipFile(outside / "out.zip", "w") as archive:
    archive.write("data/dogs/0.txt")
with tarfile.open("out.tar.gz", "w:gz") as tar:
    tar.add("data")
with tarfile.open("out.tar.gz") as tar:
    assert tar.extractfile("data/dogs/0.txt").read() == b"original"

os.rename("data", "renamed")
assert not os.path.exists("data") and Path("renamed/dogs/0.txt").read_text() == "original"
Path("renamed/dogs/0.txt").write_text("after a rename")
shutil.rmtree("renamed")
shutil.rmtree(outside / "tree")
assert not os.path.exists("renamed") and "tree" not in os.listdir(outside)
os.makedirs(outside / "tree/deep")
assert os.listdir(outside / "tree") == ["deep"]
with open("large.bin", "r+b") as large:
    large.write(b"changed")
os.replace("large.bin", home / "notes.txt")
assert (home / "notes.txt").stat().st_size > 1 << 20
with ThreadPool(2) as pool:
    pool.map(os.remove, [mapped / "a.txt", outside / "a.txt"])
assert os.listdir(mapped) == []

with tempfile.NamedTemporaryFile("w", delete=False) as draft:
    draft.write("atomic")
os.replace(draft.name, "model.bin")
assert Path("model.bin").read_text() == "atomic"
with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile(dir=folder) as nameless:
    nameless.write(b"x")
with open(os.devnull, "w") as nowhere:
    nowhere.write("x")

for name in (outside / "runs.db", f"file:{outside}/runs.db?mode=rw"):
    database = sqlite3.connect(name, uri=True)
    database.execute("insert into runs values (1)")
    database.commit()
    count = database.execute("select count(*) from runs").fetchone()
    database.close()
assert count == (2,)

os.chdir(outside)
Path("f.txt").write_text("from another folder")
assert (outside / "f.txt").read_text() == "from another folder"
print("done")
