"""List the files under a folder, without what editors, archivers and operating systems leave there."""

import os
import re
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path

from tpuready.train.images.messages import FolderError

_LITTER = {"__MACOSX", "__pycache__", "@eaDir"}
# What Windows, file servers and file systems keep at the top of a drive: deleted files, snapshots and rescued pieces.
# Some archivers also unpack the headers of a tar file, under the names of its images.
_SYSTEM_FOLDER = re.compile(
    r"(?i:\$recycle\.bin|system volume information|[#@]recycle|#snapshot|@recently-snapshot|lost\+found)"
    r"|RECYCLER|FOUND\.\d{3}|Network Trash Folder|PaxHeaders?(?:\.\w+)?"
)


def is_litter(name: str) -> bool:
    """Tell whether a file or folder is the kind that editors, archivers and operating systems leave behind."""
    return is_hidden(name) or _SYSTEM_FOLDER.fullmatch(name) is not None


def is_hidden(name: str) -> bool:
    """Tell whether a name is hidden, or that of a tool's cache or companion folder."""
    return name.startswith(".") or name in _LITTER


def walk(root: Path, passed_over: Callable[[str], bool]) -> Iterator[str]:
    """Yield the files under `root`, following links but entering each folder once."""
    real = root.resolve()
    seen = set(real.parents)  # a link that leads upwards would pull in the folder's neighbours
    waiting = deque([""])
    while waiting:
        prefix = waiting.popleft()
        folder = (real / prefix).resolve()
        if folder in seen:
            continue
        seen.add(folder)
        try:
            with os.scandir(folder) as scan:
                entries = [entry for entry in scan if not passed_over(entry.name)]
        except OSError as error:
            raise FolderError(f"cannot list {root / prefix}: {error.strerror}") from error
        for entry in sorted(entries, key=lambda entry: entry.name):
            name = prefix + entry.name
            if entry.is_dir(follow_symlinks=False):
                waiting.appendleft(name + "/")
            elif entry.is_symlink() and os.path.isdir(entry):
                waiting.append(name + "/")  # last, so that a folder is found under its own name first
            elif entry.is_symlink() or entry.is_file():
                yield name
