"""Lines that the guarded processes leave in the scratch folder, for each other and for tpuready."""

import _io
import contextlib
import os

SERVERS = "servers"  # the ports and the abstract sockets that the program serves
REFUSALS = "refusals"  # what the guard refused a subprocess that then failed
UNPATCHED = "unpatched"  # the functions of libraries that could not be redirected


def add(scratch: str, topic: str, line: str) -> None:
    """Leave a line."""
    with _io.open(os.path.join(scratch, topic), "ab") as file:
        file.write(line.encode() + b"\n")


def read(scratch: str, topic: str) -> list[str]:
    """Give the distinct lines left so far."""
    with contextlib.suppress(OSError), _io.open(os.path.join(scratch, topic), "rb") as file:
        return list(dict.fromkeys(file.read().decode().splitlines()))
    return []
