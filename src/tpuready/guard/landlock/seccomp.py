"""Have the Linux kernel stop some system calls of the child until the supervisor has judged them."""

import contextlib
import ctypes
import fcntl
import os
import struct
import sys
from collections.abc import Callable, Collection
from typing import NamedTuple

from tpuready.guard import linux

assert sys.platform == "linux"

# From the kernel's headers: each processor's mark in a filter, and its numbers for the calls.
_ARCHITECTURES = {"x86_64": 0xC000_003E, "aarch64": 0xC000_00B7}
_NUMBERS = {
    "chmod": (90, None),
    "chown": (92, None),
    "connect": (42, 203),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "fchmodat2": (452, 452),
    "fchown": (93, 55),
    "fchownat": (260, 54),
    "file_setattr": (469, 469),
    "fremovexattr": (199, 16),
    "fsetxattr": (190, 7),
    "futimesat": (261, None),
    "lchown": (94, None),
    "lremovexattr": (198, 15),
    "lsetxattr": (189, 6),
    "removexattr": (197, 14),
    "removexattrat": (466, 466),
    "seccomp": (317, 277),
    "sendmmsg": (307, 269),
    "sendmsg": (46, 211),
    "sendto": (44, 206),
    "setxattr": (188, 5),
    "setxattrat": (463, 463),
    "utime": (132, None),
    "utimensat": (280, 88),
    "utimes": (235, None),
}
_SET_MODE_FILTER, _NEW_LISTENER, _DEAF_TO_SIGNALS_ONCE_RECEIVED = 1, 1 << 3, 1 << 5
_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_ALLOW, _NOTIFY, _KILL = 0x7FFF_0000, 0x7FC0_0000, 0x8000_0000
_NUMBER_AT, _ARCHITECTURE_AT, _ADDRESS_LENGTH_AT = 0, 4, 56
_RECEIVE, _SEND, _CONTINUE = 0xC050_2100, 0xC018_2101, 1
_NOTIFICATION = struct.Struct("QIIiIQ6Q")


class Call(NamedTuple):
    """A system call that waits for its verdict."""

    name: str
    thread: int
    arguments: tuple[int, ...]

    def read(self, address: int, size: int) -> bytes:
        """Return the caller's memory; fewer bytes where that ends."""
        with open(f"/proc/{self.thread}/mem", "rb", buffering=0) as memory:
            return os.pread(memory.fileno(), size, address)


def intercept(names: Collection[str]) -> int:
    """Stop these calls of this process and its descendants for good. Return the descriptor on which they arrive."""
    numbers = _numbers()
    program = [
        (_LOAD, 0, 0, _ARCHITECTURE_AT),
        (_JUMP_IF_EQUAL, 1, 0, _ARCHITECTURES[os.uname().machine]),
        (_RETURN, 0, 0, _KILL),
        (_LOAD, 0, 0, _NUMBER_AT),
    ]
    for name in filter(numbers.__contains__, names):
        verdict = [(_RETURN, 0, 0, _NOTIFY)]
        if name == "sendto":  # a plain `send` is this call without an address
            verdict = [(_LOAD, 0, 0, _ADDRESS_LENGTH_AT), (_JUMP_IF_EQUAL, 1, 0, 0), *verdict, (_RETURN, 0, 0, _ALLOW)]
        program += [(_JUMP_IF_EQUAL, 0, len(verdict), numbers[name]), *verdict]
    program.append((_RETURN, 0, 0, _ALLOW))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *instruction) for instruction in program))
    linux.prctl(linux.PR_SET_NO_NEW_PRIVS, 1)
    description = struct.pack("HP", len(program), ctypes.addressof(code))
    flags = _NEW_LISTENER | _DEAF_TO_SIGNALS_ONCE_RECEIVED
    return linux.call("syscall", numbers["seccomp"], _SET_MODE_FILTER, flags, description)


def answer(listener: int, judge: Callable[[Call], int]) -> None:
    """Take one waiting call. It goes on if the judge returns 0, and else fails with that error number."""
    notification = bytearray(_NOTIFICATION.size)
    with contextlib.suppress(OSError):  # the caller has died, or got a signal
        fcntl.ioctl(listener, _RECEIVE, notification)
        identity, thread, _, number, _, _, *arguments = _NOTIFICATION.unpack(notification)
        name = next(name for name, known in _numbers().items() if known == number)
        error = judge(Call(name, thread, tuple(arguments)))
        fcntl.ioctl(listener, _SEND, struct.pack("QqiI", identity, 0, -error, 0 if error else _CONTINUE))


def _numbers() -> dict[str, int]:
    machine = os.uname().machine
    if machine not in _ARCHITECTURES:
        raise OSError(f"the system calls of {machine} are not known")
    column = list(_ARCHITECTURES).index(machine)
    return {name: number for name, row in _NUMBERS.items() if (number := row[column]) is not None}
