"""Recognising a full disk, in whatever way a library reports it."""

import contextlib
import errno
import os
import re
import shutil
import tempfile

from tpuready.guard.refusals import chain, text_of

REMEDY = "free some space, or point TMPDIR at a larger disk"
ADVICE = f"the disk that takes the check's scratch files is full; {REMEDY}"

_NUMBERS = (errno.ENOSPC, errno.EDQUOT)
_WORDS = re.compile(
    "|".join(re.escape(os.strerror(number)) for number in _NUMBERS)
    + r"|No space left on device|Dis[ck] quota exceeded|database or disk is full|not enough space on the disk"
    + r"|^\d+ requested and \d+ written$|Not enough free space to write",  # NumPy's
    re.IGNORECASE,
)
_AS_GOOD_AS_FULL = 64 << 10


class DiskFull(OSError):
    """There is no room to set up the guard."""


def is_named_in(text: str) -> bool:
    """Say whether an error's message speaks of a full disk or an exhausted quota."""
    return _WORDS.search(text) is not None


def caused(error: BaseException) -> bool:
    """Say whether a full disk is behind an exception in the guarded process."""
    for link in chain(error):
        if (isinstance(link, OSError) and link.errno in _NUMBERS) or is_named_in(text_of(link)):
            return True
    # Some writers, such as OpenCV's and PyTorch's, give no reason.
    with contextlib.suppress(OSError):
        usage = shutil.disk_usage(tempfile.tempdir or os.curdir)
        return usage.free < _AS_GOOD_AS_FULL < usage.total
    return False
