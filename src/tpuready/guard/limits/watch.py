"""Watching what a check takes of this machine's memory and disk, and saying when it is too much."""

import contextlib
import os
import shutil
import stat
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import psutil

from tpuready.guard import scratch, trees
from tpuready.guard.config import IN_MEMORY
from tpuready.guard.limits import full_disk, memory
from tpuready.records.units import bytes_text

_SHARE_OF_FREE_MEMORY = 0.8
_SHARE_OF_FREE_DISK = 0.5
_DISK_RESERVE = 256 << 20
_SECONDS_BETWEEN_LOOKS = 0.05
_SECONDS_BETWEEN_LISTINGS = 0.25
_REST_FOR_EACH_SECOND_OF_WORK = 10
_LONGEST_REST_FROM_MEMORY = 0.25
_COMPILER = "tpuready.compiler."
# The first is quick and an upper bound; the second is exact, and needed only near the limit.
_MEASURES: tuple[Callable[[psutil.Process], int], ...] = (memory.resident_bytes, memory.held_bytes)


@dataclass(frozen=True)
class Excess:
    """A limit that was reached. `problem` and `remedy` are parts of a sentence, between which the place belongs."""

    code: str
    problem: str
    remedy: str
    by_compiler: bool = False


class Watch:
    """A context that measures a check in the background, and calls `stop` once, at the first limit that is reached.

    It covers the guarded process with its descendants, the compilers that this process starts, and its own growth.
    """

    def __init__(
        self, pid: int, folder: str, max_memory: int | None, max_scratch: int | None, stop: Callable[[Excess], None]
    ) -> None:
        self._processes = _Processes(pid)
        self._folder = folder
        self._stop = stop
        self._is_in_memory = scratch.is_in_memory(folder)
        self._is_hidden = os.path.isdir(os.path.join(folder, IN_MEMORY))
        free_disk = self._disk_usage()[1]
        self._max_memory = max_memory or int(memory.free_bytes() * _SHARE_OF_FREE_MEMORY)
        self._max_scratch = max_scratch or int(free_disk * _SHARE_OF_FREE_DISK)
        self._reserve = min(_DISK_RESERVE, free_disk // 4)
        self._prepared = self._scratch_bytes()
        self._written = 0
        self._stopping = threading.Lock()
        self._done = threading.Event()
        self._threads = [
            threading.Thread(target=self._repeat, args=arguments, daemon=True)
            for arguments in ((self._look_at_memory, _LONGEST_REST_FROM_MEMORY), (self._look_at_scratch, float("inf")))
        ]

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._done.set()
        for thread in self._threads:
            thread.join()

    def look(self) -> None:
        """Measure at once, so that a program that ends between two measurements is judged like a slower one."""
        self._look_at_scratch()
        self._look_at_memory()
        with self._stopping:  # another thread may be in the middle of stopping the check
            return

    def _repeat(self, look: Callable[[], None], longest_rest: float) -> None:
        rest = _SECONDS_BETWEEN_LOOKS
        while not self._done.wait(rest):
            start = time.monotonic()
            look()
            rest = min(longest_rest, (time.monotonic() - start) * _REST_FOR_EACH_SECOND_OF_WORK)
            rest = max(rest, _SECONDS_BETWEEN_LOOKS)

    def _reached(self, excess: Excess) -> None:
        with self._stopping:
            if not self._done.is_set():
                self._done.set()
                self._stop(excess)

    def _look_at_memory(self) -> None:
        in_files = self._written if self._is_in_memory or self._is_hidden else 0
        for measure in _MEASURES:
            program, compilers, own = self._processes.total(measure)
            if program + compilers + own + in_files <= self._max_memory:
                return
        problem = f"the check reached its memory limit of {bytes_text(self._max_memory)}"
        remedy = "the limit is for this machine and not the TPU, so check with less data or raise --max-memory"
        self._reached(Excess("memory-limit", problem, remedy, compilers > program))

    def _look_at_scratch(self) -> None:
        self._written = max(0, self._scratch_bytes() - self._prepared)
        if self._written > self._max_scratch:
            problem = f"the program's files reached the scratch limit of {bytes_text(self._max_scratch)}"
            self._reached(Excess("scratch-limit", problem, "have it write less, or raise --max-scratch"))
        elif self._disk_usage()[1] < self._reserve:
            self._reached(Excess("disk-full", "the check ran out of disk space", full_disk.REMEDY))

    def _scratch_bytes(self) -> int:
        if self._is_hidden:
            return self._disk_usage()[0]
        return trees.size(self._folder) + sum(_nameless_bytes(self._processes.guarded()).values())

    def _disk_usage(self) -> tuple[int, int]:
        """Give the bytes that are used and free where the program's writes go."""
        with contextlib.suppress(OSError, IndexError):
            # The supervisor's child stays in the working directory, and so shows a file system that only it has.
            place = f"/proc/{self._processes.guarded()[1].pid}/cwd" if self._is_hidden else self._folder
            usage = shutil.disk_usage(place)
            return usage.used, usage.free
        return 0, sys.maxsize  # the program is over, and its folder gone


def _nameless_bytes(processes: list[psutil.Process]) -> dict[tuple[int, int], int]:
    """Find the temporary files that are open and have no name, where the system lists them."""
    sizes = {}
    for process in processes if sys.platform == "linux" else ():
        with contextlib.suppress(OSError), os.scandir(f"/proc/{process.pid}/fd") as descriptors:
            for descriptor in descriptors:
                with contextlib.suppress(OSError):
                    status = descriptor.stat()
                    if stat.S_ISREG(status.st_mode) and not status.st_nlink:
                        sizes[status.st_dev, status.st_ino] = trees.allocated(status)
    return sizes


class _Processes:
    """The processes of one check. Whoever calls `tpuready.check` may have others, which do not count."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._own = psutil.Process()
        self._own_at_start = {measure: measure(self._own) for measure in _MEASURES}
        self._listing = threading.Lock()
        self._listed_at = -_SECONDS_BETWEEN_LISTINGS
        self._groups: tuple[list[psutil.Process], list[psutil.Process]] = [], []

    def guarded(self) -> list[psutil.Process]:
        """List the guarded process, then its descendants, parents first."""
        return self._listed()[0]

    def total(self, measure: Callable[[psutil.Process], int]) -> tuple[int, int, int]:
        """Give the sums for the program and for the compilers, and this process's growth."""
        program, compilers = (sum(map(measure, group)) for group in self._listed())
        return program, compilers, max(0, measure(self._own) - self._own_at_start[measure])

    def _listed(self) -> tuple[list[psutil.Process], list[psutil.Process]]:
        with self._listing:
            if time.monotonic() - self._listed_at > _SECONDS_BETWEEN_LISTINGS:
                self._groups, self._listed_at = self._list(), time.monotonic()
            return self._groups

    def _list(self) -> tuple[list[psutil.Process], list[psutil.Process]]:
        """Each call of `children` reads the whole machine's process table, so there is only one."""
        guarded: dict[int, psutil.Process] = {}
        compilers: dict[int, psutil.Process] = {}
        for process in self._own.children(recursive=True):
            with contextlib.suppress(psutil.Error):
                parent = process.ppid()
                if process.pid == self._pid or parent in guarded:
                    guarded[process.pid] = process
                elif parent in compilers or (parent == self._own.pid and _is_compiler(process)):
                    compilers[process.pid] = process
        return list(guarded.values()), list(compilers.values())


def _is_compiler(process: psutil.Process) -> bool:
    return any(word.startswith(_COMPILER) for word in process.cmdline())
