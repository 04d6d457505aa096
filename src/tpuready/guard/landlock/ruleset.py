"""Have the Linux kernel deny writes outside the scratch folder."""

import os
import struct
import sys

from tpuready.guard import linux

assert sys.platform == "linux"

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = 1
_PATH_BENEATH = 1

_WRITE_FILE = 1 << 1
_REMOVE_AND_MAKE_ANYTHING = 0x1FF0
_MOVE = 1 << 13
_TRUNCATE = 1 << 14
_DEVICES = ("/dev/null", "/dev/zero", "/dev/ptmx", "/dev/pts")


def check() -> int:
    """Return the kernel's version of Landlock, or raise OSError if it has no usable one."""
    version = linux.call("syscall", _CREATE_RULESET, None, 0, _ASK_VERSION)
    if version < 3:
        raise OSError("before Linux 6.2 it cannot keep a file from being truncated")
    return version


def restrict(scratch: str) -> None:
    """Confine this process and its descendants for good, or raise OSError."""
    check()
    writes = _WRITE_FILE | _REMOVE_AND_MAKE_ANYTHING | _MOVE | _TRUNCATE
    handled = struct.pack("Q", writes)
    ruleset = linux.call("syscall", _CREATE_RULESET, handled, len(handled), 0)
    allowed = {scratch: writes, **dict.fromkeys(_DEVICES, _WRITE_FILE)}
    for path, rights in allowed.items():
        if os.path.exists(path):
            descriptor = os.open(path, os.O_PATH)
            linux.call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, descriptor), 0)
            os.close(descriptor)
    linux.prctl(linux.PR_SET_NO_NEW_PRIVS, 1)
    linux.call("syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)
