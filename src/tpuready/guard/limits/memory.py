"""How much memory is free for a check, and how much its processes hold."""

import contextlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

# For each version of control groups: its folder, the files of its limits and its use, and its counters of file cache.
_VERSION_1 = ("memory", ("memory.limit_in_bytes",), "memory.usage_in_bytes", r"total_(?:in)?active_file")
_VERSION_2 = ("", ("memory.max", "memory.high"), "memory.current", r"(?:in)?active_file")
_HELD = re.compile(rb"^(?:Pss_Anon|Pss_Shmem|SwapPss): +(\d+) kB", re.MULTILINE)


def free_bytes(root: Path = Path("/")) -> int:
    """Give the memory that new processes could take, which in a container or a batch job is less than the machine's."""
    return max(0, min([psutil.virtual_memory().available, *_room_in_control_groups(root)]))


def _room_in_control_groups(root: Path) -> Iterator[int]:
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for membership in memberships:
        _, controllers, group = membership.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, limits, use, cache = _VERSION_1 if controllers else _VERSION_2
        # The limit of each group above applies too, and a container sees its own group as the topmost.
        inner = PurePosixPath(group.lstrip("/"))
        for folder in (root / "sys/fs/cgroup" / mount / name for name in (inner, *inner.parents)):
            for limit in limits:
                with contextlib.suppress(OSError, ValueError):  # no such group, or the limit is "max"
                    room = int((folder / limit).read_text()) - int((folder / use).read_text())
                    reclaimable = re.findall(rf"^{cache} (\d+)", (folder / "memory.stat").read_text(), re.MULTILINE)
                    yield room + sum(map(int, reclaimable))


def resident_bytes(process: psutil.Process) -> int:
    """Give a process's resident memory, which is quick to ask for; 0 if it is gone."""
    try:
        return process.memory_info().rss
    except psutil.Error:
        return 0


def held_bytes(process: psutil.Process) -> int:
    """Give a process's share of the memory that cannot be reclaimed.

    Resident memory counts a page once for each forked worker, and includes files that are merely mapped.
    """
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            counters = Path(f"/proc/{process.pid}/smaps_rollup").read_bytes()
            if b"Pss_Anon" in counters:
                return 1024 * sum(map(int, _HELD.findall(counters)))
    return resident_bytes(process)
