"""The verdicts on what Landlock has no rules for: a file's mode, owner and times, and where a socket leads."""

import contextlib
import ctypes
import errno
import os
import socket
import struct
import sys
from collections.abc import Iterator
from ipaddress import IPv4Address, IPv6Address

from tpuready.guard import orphans
from tpuready.guard.landlock import seccomp
from tpuready.guard.paths import within

assert sys.platform == "linux"

_BY_DESCRIPTOR = {"fchmod", "fchown", "fsetxattr", "fremovexattr"}
_ON_A_LINK = {"lchown", "lsetxattr", "lremovexattr"}
_BY_PATH = {"chmod", "chown", "utime", "utimes", "setxattr", "removexattr", *_ON_A_LINK}
# These take a folder's descriptor and a path. Each has the position of its flags, if it has any.
_IN_A_FOLDER = {
    "fchmodat": None,
    "fchmodat2": 3,
    "fchownat": 4,
    "file_setattr": 4,
    "futimesat": None,
    "removexattrat": 2,
    "setxattrat": 2,
    "utimensat": 3,
}
CHANGES = {*_BY_DESCRIPTOR, *_BY_PATH, *_IN_A_FOLDER}
SENDS = {"connect", "sendto", "sendmsg", "sendmmsg"}

_WORKING_FOLDER, _NO_FOLLOW = -100, 0x100
_LONGEST_PATH, _LONGEST_ADDRESS = 4096, 128
_MESSAGE_BYTES, _MOST_MESSAGES = 64, 1024


def verdict(scratch: str, call: seccomp.Call) -> int:
    """Return 0 for a call that stays within the check, and else the error that it gets."""
    try:
        if call.name in CHANGES:
            return 0 if _is_the_checks_own(_changed_file(call), scratch) else errno.EACCES
        return next(filter(None, (_reaching(address, call, scratch) for address in _addresses(call))), 0)
    except OSError as error:  # such as a missing file, which the call itself would have met
        return error.errno or errno.EACCES
    except (OverflowError, struct.error):
        return errno.EFAULT


def _is_the_checks_own(place: str, scratch: str) -> bool:
    return within(place, scratch) or not os.path.isabs(place) or place.startswith(("/memfd:", "/dev/pts/"))


def _changed_file(call: seccomp.Call) -> str:
    first, second = ctypes.c_int(call.arguments[0]).value, call.arguments[1]
    if call.name in _BY_DESCRIPTOR:
        return _resolved(call, first, b"")
    if call.name in _BY_PATH:
        return _resolved(call, _WORKING_FOLDER, _string(call, call.arguments[0]), call.name not in _ON_A_LINK)
    flags_at = _IN_A_FOLDER[call.name]
    follows = flags_at is None or not call.arguments[flags_at] & _NO_FOLLOW
    return _resolved(call, first, _string(call, second) if second else b"", follows)


def _string(call: seccomp.Call, address: int) -> bytes:
    return call.read(address, _LONGEST_PATH).partition(b"\0")[0]


def _resolved(call: seccomp.Call, folder: int, path: bytes, follows: bool = True) -> str:
    """Let the kernel find what a path leads to for the caller. An empty path stands for the descriptor's own file."""
    process = f"/proc/{call.thread}"
    start = f"{process}/cwd" if folder == _WORKING_FOLDER else f"{process}/fd/{folder}"
    if not path:
        return os.readlink(start)
    name = os.path.join(start, os.fsdecode(path))
    for own, callers in (("/proc/self", process), ("/proc/thread-self", process), ("/dev/fd", f"{process}/fd")):
        if within(name, own):
            name = callers + name.removeprefix(own)
    descriptor = os.open(name, os.O_PATH | (0 if follows else os.O_NOFOLLOW))
    try:
        return os.readlink(f"/proc/self/fd/{descriptor}")
    finally:
        os.close(descriptor)


def _addresses(call: seccomp.Call) -> Iterator[bytes]:
    _, pointer, count, _, *destination = call.arguments
    if call.name == "connect":
        places = [(pointer, count)]
    elif call.name == "sendto":
        places = [(destination[0], destination[1])]
    else:  # each message begins with its address and the length of that
        messages = range(min(count, _MOST_MESSAGES) if call.name == "sendmmsg" else 1)
        places = [struct.unpack("QI", call.read(pointer + at * _MESSAGE_BYTES, 12)) for at in messages]
    return (call.read(address, min(length, _LONGEST_ADDRESS)) for address, length in places if address and length)


def _reaching(address: bytes, call: seccomp.Call, scratch: str) -> int:
    """Let the program reach its own servers alone. The errors are those of a network with nothing else in it."""
    (family,) = struct.unpack_from("H", address)
    if family == socket.AF_UNIX:
        if address[2:3] == b"\0":
            is_own = _is_served("unix", b"@" + address[3:].replace(b"\0", b"@"))
        else:
            is_own = within(_resolved(call, _WORKING_FOLDER, address[2:].partition(b"\0")[0]), scratch)
        return 0 if is_own else errno.ECONNREFUSED
    if family not in (socket.AF_INET, socket.AF_INET6):
        return 0 if family in (socket.AF_UNSPEC, socket.AF_NETLINK) else errno.ENETUNREACH
    host = IPv4Address(address[4:8]) if family == socket.AF_INET else IPv6Address(address[8:24])
    host = getattr(host, "ipv4_mapped", None) or host
    if not (host.is_loopback or host.is_unspecified):
        return errno.ENETUNREACH
    port = address[2:4].hex().upper().encode()
    return 0 if any(_is_served(table, port) for table in ("tcp", "tcp6", "udp", "udp6")) else errno.ECONNREFUSED


def _is_served(table: str, address: bytes) -> bool:
    """Say whether one of the check's processes holds a socket with this address, by one of the kernel's tables."""
    sockets = set()
    with contextlib.suppress(FileNotFoundError), open(f"/proc/net/{table}", "rb") as file:
        for line in file:
            if table == "unix":
                *_, inode, name = line.rstrip(b"\n").split(maxsplit=7)
            else:
                inode, name = line.split()[9], line.split()[1].partition(b":")[2]
            if name == address:
                sockets.add(f"socket:[{inode.decode()}]")
    return bool(sockets) and not sockets.isdisjoint(_open_files())


def _open_files() -> Iterator[str]:
    for process in orphans.descendants():
        with contextlib.suppress(OSError):
            for descriptor in os.listdir(f"/proc/{process}/fd"):
                with contextlib.suppress(OSError):
                    yield os.readlink(f"/proc/{process}/fd/{descriptor}")
