"""Private process and network namespaces, for root and for an ordinary user."""

import fcntl
import os
import socket
import struct
import sys

from tpuready.guard import linux

assert sys.platform == "linux"

_SIOCSIFFLAGS = 0x8914
_IFF_UP = 0x1


def enter(allow_network: bool) -> None:
    """Leave the machine's namespaces; the next process forked is the first of a new process table."""
    flags = linux.CLONE_NEWPID | linux.CLONE_NEWIPC | (0 if allow_network else linux.CLONE_NEWNET)
    try:
        # In a user namespace root would lose its access to other users' files, so it goes without if it can.
        linux.call("unshare", flags)
    except PermissionError:
        _enter_as_user(flags)
    if not allow_network:
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
            fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))


def _enter_as_user(flags: int) -> None:
    user, group = os.geteuid(), os.getegid()
    linux.call("unshare", linux.CLONE_NEWUSER | flags)
    for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)
