"""Windows's ways to hold a tree of processes together, and to read a command line."""

import contextlib
import ctypes
import struct
import subprocess
import sys
from collections.abc import Mapping, Sequence

assert sys.platform == "win32"

_CREATE_SUSPENDED = 0x4
_EXTENDED_LIMITS, _EXTENDED_LIMITS_BYTES = 9, 144
_KILL_ON_JOB_CLOSE = 0x2000
_MAY_ASSIGN = 0x0101  # PROCESS_SET_QUOTA | PROCESS_TERMINATE
_SECONDS_TO_DIE = 10


class JobProcess(subprocess.Popen[bytes]):
    """A process in a job object, whose descendants all end when it is killed or when tpuready dies."""

    def __init__(self, command: Sequence[str], env: Mapping[str, str], folder: str) -> None:
        import psutil

        self._kernel = ctypes.WinDLL("kernel32", use_last_error=True)
        self._kernel.CreateJobObjectW.restype = self._kernel.OpenProcess.restype = ctypes.c_void_p
        self._job = ctypes.c_void_p(_checked(self._kernel.CreateJobObjectW(None, None)))
        limits = struct.pack("qqI", 0, 0, _KILL_ON_JOB_CLOSE).ljust(_EXTENDED_LIMITS_BYTES, b"\0")
        _checked(self._kernel.SetInformationJobObject(self._job, _EXTENDED_LIMITS, limits, len(limits)))
        # It starts suspended, because a virtual environment's python.exe at once starts the real one.
        pipe, flags = subprocess.PIPE, subprocess.CREATE_NEW_PROCESS_GROUP | _CREATE_SUSPENDED
        super().__init__(command, env=env, cwd=folder, stdin=pipe, stdout=pipe, stderr=pipe, creationflags=flags)
        try:
            self._join_job()
            psutil.Process(self.pid).resume()
        except BaseException:
            self.stop()
            raise

    def _join_job(self) -> None:
        handle = ctypes.c_void_p(_checked(self._kernel.OpenProcess(_MAY_ASSIGN, False, self.pid)))
        try:
            _checked(self._kernel.AssignProcessToJobObject(self._job, handle))
        finally:
            self._kernel.CloseHandle(handle)

    def kill(self) -> None:
        """End the process and its descendants."""
        self._kernel.TerminateJobObject(self._job, 1)
        super().kill()

    def stop(self) -> None:
        """Kill everything, and wait until it has let go of its files."""
        import psutil

        descendants = []
        with contextlib.suppress(psutil.Error):
            descendants = psutil.Process(self.pid).children(recursive=True)
        self.kill()
        self.wait()
        psutil.wait_procs(descendants, _SECONDS_TO_DIE)
        self._kernel.CloseHandle(self._job)
        self._job = ctypes.c_void_p()
        for stream in filter(None, (self.stdin, self.stdout, self.stderr)):
            with contextlib.suppress(OSError):
                stream.close()


def split_command(line: str) -> list[str]:
    """Split a command line into arguments, as the program that gets it would."""
    split = ctypes.WinDLL("shell32").CommandLineToArgvW
    split.restype = ctypes.POINTER(ctypes.c_wchar_p)
    count = ctypes.c_int()
    words = split(line.strip(), ctypes.byref(count))
    try:
        return words[: count.value]
    finally:
        ctypes.windll.kernel32.LocalFree(words)


def _checked(result: int | None) -> int:
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())
    return result
