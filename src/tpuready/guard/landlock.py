"""Have the Linux kernel deny writes outside the scratch folder, and TCP."""

import os
import struct
import sys

from tpuready.guard import linux

assert sys.platform == "linux"

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = 1
_PATH_BENEATH = 1

_WRITE_FILE = 1 << 1
_REMOVE_FILE = 1 << 5
_MAKE_FILE = 1 << 8
_REMOVE_AND_MAKE_ANYTHING = 0x1FF0
_MOVE = 1 << 13
_TRUNCATE = 1 << 14
_CONNECT_TCP = 1 << 1


def check() -> int:
    """Return the kernel's version of Landlock, or raise OSError if it has no usable one."""
    version = linux.call("syscall", _CREATE_RULESET, None, 0, _ASK_VERSION)
    if version < 2:
        raise OSError("this version of Landlock forbids moving files between folders")
    return version


def restrict(scratch: str, allow_network: bool) -> None:
    """Confine this process and its descendants for good, or raise OSError."""
    version = check()
    truncate = _TRUNCATE if version >= 3 else 0
    writes = _WRITE_FILE | _REMOVE_AND_MAKE_ANYTHING | _MOVE | truncate
    network = _CONNECT_TCP if version >= 4 and not allow_network else 0
    handled = struct.pack("2Q", writes, network)
    ruleset = linux.call("syscall", _CREATE_RULESET, handled, len(handled), 0)
    allowed = {
        scratch: writes,
        "/dev/null": _WRITE_FILE,
        "/dev/zero": _WRITE_FILE,
        # The C library keeps the semaphores of multiprocessing here.
        "/dev/shm": _WRITE_FILE | _MAKE_FILE | _REMOVE_FILE | truncate,
    }
    for path, rights in allowed.items():
        if os.path.exists(path):
            descriptor = os.open(path, os.O_PATH)
            linux.call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, descriptor), 0)
            os.close(descriptor)
    linux.prctl(linux.PR_SET_NO_NEW_PRIVS, 1)
    linux.call("syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)
