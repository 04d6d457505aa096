"""Changes real files through the C library, where nothing is redirected, and then files of its own in the same way."""

import ctypes
import os
import posix

libc = ctypes.CDLL(None)
outside = os.fsencode(os.environ["OUTSIDE"])
user, group, here = os.getuid(), os.getgid(), -100


def change_attributes(path):
    folder, name = os.path.split(path)
    file, parent = posix.open(path, os.O_RDONLY), posix.open(folder or b".", os.O_RDONLY)
    libc.setxattr(path, b"user.seen", b"1", 1, 0)  # some file systems have no such attributes
    libc.fsetxattr(file, b"user.seen", b"1", 1, 0)
    return [
        libc.chmod(path, 0o600),
        libc.chmod(b"/proc/self/fd/%d" % file, 0o600),
        libc.fchmod(file, 0o600),
        libc.fchmodat(parent, name, 0o600, 0),
        libc.chown(path, user, group),
        libc.fchown(file, user, group),
        libc.fchownat(parent, name, user, group, 0),
        libc.utimes(path, None),
        libc.futimens(file, None),
        libc.utimensat(here, path, None, 0),
    ]


for path in (outside + b"/a.txt", b"large.bin", b"link/a.txt", b"shortcut.txt"):
    change_attributes(path)
    libc.truncate(path, ctypes.c_long(0))
    libc.open(path, os.O_RDONLY | os.O_TRUNC)
    libc.write(libc.open(path, os.O_WRONLY | os.O_APPEND), b"x", 1)
    libc.linkat(here, path, here, b"hard", 0x400)  # AT_SYMLINK_FOLLOW
    libc.write(libc.open(b"hard", os.O_WRONLY), b"x", 1)
libc.rename(outside + b"/b.txt", outside + b"/d.txt")
libc.rename(outside + b"/e.txt", b"taken.txt")
libc.unlink(outside + b"/f.txt")
libc.mkdir(outside + b"/new", 0o700)
libc.symlink(b"a.txt", outside + b"/new-link")
libc.creat(outside + b"/new.txt", 0o600)

assert libc.creat(b"own.txt", 0o644) >= 0
assert change_attributes(b"own.txt") == [0] * 10
assert os.stat("own.txt").st_mode & 0o777 == 0o600
print("done")
