"""Ending the daemons that a program leaves, which have left its process group."""

import contextlib
import os
import signal
import sys

assert sys.platform != "win32"

_MOST_ROUNDS = 20


def kill_adopted() -> None:
    """Kill this process's children, on a Linux that hands it the orphans of its descendants."""
    while orphans := _children():
        for orphan in orphans:
            os.kill(orphan, signal.SIGKILL)
            os.waitpid(orphan, 0)


def kill_marked(mark: str) -> None:
    """Kill the other processes that have a word in their environment or arguments, as macOS requires."""
    for _ in range(_MOST_ROUNDS):  # one may fork between the listing and the signal
        if not (marked := _marked(mark)):
            return
        for pid in marked:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)


def descendants() -> list[int]:
    """List the processes below this one, on Linux."""
    parents, found = _parents(), [os.getpid()]
    for ancestor in found:  # the list grows while it is walked
        found += [process for process, parent in parents.items() if parent == ancestor]
    return found[1:]


def _children() -> list[int]:
    return [process for process, parent in _parents().items() if parent == os.getpid()]


def _parents() -> dict[int, int]:
    parents = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
            parents[int(name)] = int(file.read().rpartition(b")")[2].split()[1])
    return parents


def _marked(mark: str) -> list[int]:
    import subprocess

    options = "-axwwE" if sys.platform == "darwin" else "axwwe"
    try:
        table = subprocess.run(["/bin/ps", options, "-o", "pid=,command="], capture_output=True).stdout
    except OSError:
        return []
    pids = [int(row.split()[0]) for row in table.splitlines() if mark.encode() in row]
    return [pid for pid in pids if pid != os.getpid()]
