"""Finding the user's line in the stacks that Python's fault handler prints."""

import os
import re
from collections.abc import Iterable

from tpuready.records.location import Location

_THREAD = re.compile(r"^(?:Current thread|Thread) 0x", re.MULTILINE)
_FRAME = re.compile(r'^  File "(?P<file>.*?)(?:#cell(?P<cell>\d+)\.py)?", line (?P<line>\d+) in ', re.MULTILINE)


def innermost(dump: str, paths: Iterable[str]) -> Location | None:
    """Return the main thread's innermost frame that is in one of the user's files."""
    # The guard's view may put a prefix before a file's name, and the handler escapes all but ASCII.
    endings = {
        os.path.splitdrive(name)[1].encode("ascii", "backslashreplace").decode(): path
        for path in paths
        for name in (os.path.abspath(path), os.path.realpath(path))
    }
    main_thread = _THREAD.split(dump)[-1]
    for frame in _FRAME.finditer(main_thread):
        for ending, path in endings.items():
            if frame["file"].endswith(ending):
                return Location(path, int(frame["line"]), int(frame["cell"]) if frame["cell"] else None)
    return None
