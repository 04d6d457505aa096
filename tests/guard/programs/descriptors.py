"""Changes real files through descriptors that were opened for reading, and reads the changes back."""

import io
import os
import socket
import sys
from pathlib import Path

outside, mapped = Path(os.environ["OUTSIDE"]), Path(os.environ["MAPPED"])


def mode(path):
    return os.stat(path).st_mode & 0o777


for path in (outside / "a.txt", mapped / "a.txt", Path("large.bin")):
    with open(path, "rb", buffering=0) as file:
        file.read(2)
        os.fchmod(file.fileno(), 0o600)
        assert (mode(path), file.tell()) == (0o600, 2), path
os.chmod(os.dup(os.open(outside / "b.txt", os.O_RDONLY)), 0o640)
os.utime(os.open(outside / "c.txt", os.O_RDONLY), (5, 5))
os.fchown(os.open(outside / "d.txt", os.O_RDONLY), os.getuid(), os.getgid())
unseen = io.FileIO(outside / "e.txt")
os.fchmod(unseen.fileno(), 0o640)
os.fchmod(os.open(outside / "tree", os.O_RDONLY), 0o700)
assert [mode(outside / name) for name in ("b.txt", "e.txt", "tree")] == [0o640, 0o640, 0o700]
assert os.stat(outside / "c.txt").st_mtime == 5

if sys.platform == "linux":
    os.fchmod(os.pipe()[0], 0o600)
    with open(Path.home() / "notes.txt") as file, open(f"/proc/self/fd/{file.fileno()}", "w") as again:
        again.write("reopened")
    assert (Path.home() / "notes.txt").read_text() == "reopened"

folder = os.dup(os.open(outside / "tree/inner", os.O_RDONLY))
os.chmod("a.txt", 0o600, dir_fd=folder)
os.rename("a.txt", "b.txt", src_dir_fd=folder, dst_dir_fd=folder)
os.close(os.open("c.txt", os.O_WRONLY | os.O_CREAT, dir_fd=folder))
assert sorted(os.listdir(outside / "tree/inner")) == ["b.txt", "c.txt"]

os.fchdir(os.open(outside, os.O_RDONLY))
socket.socket(socket.AF_UNIX).bind("socket")
assert os.path.exists(outside / "socket")
print("done")
