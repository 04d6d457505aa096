"""What `os.scandir` returns in the view: entries under the name that the program gave, with no proxy showing."""

import os
from collections.abc import Iterator
from typing import Any, Self


class ViewEntry:
    """The equivalent of `os.DirEntry`."""

    def __init__(self, entry: os.DirEntry[str], given: Any, folder: str) -> None:
        self.name: Any = os.fsencode(entry.name) if isinstance(given, bytes) else entry.name
        self.path: Any = os.path.join(given, self.name)
        self._entry = entry
        # Links are asked about through the redirected functions, which see through proxies.
        self._link = os.path.join(folder, entry.name) if entry.is_symlink() else None

    def __fspath__(self) -> Any:
        return self.path

    def __repr__(self) -> str:
        return f"<DirEntry {self.name!r}>"

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return self._entry.stat() if self._link is None else os.stat(self._link, follow_symlinks=follow_symlinks)

    def inode(self) -> int:
        return self.stat(follow_symlinks=False).st_ino

    def is_symlink(self) -> bool:
        return self._link is not None and os.path.islink(self._link)

    def is_junction(self) -> bool:
        return False

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        if self._link is None:
            return self._entry.is_dir()
        return os.path.isdir(self._link) and (follow_symlinks or not self.is_symlink())

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        if self._link is None:
            return self._entry.is_file()
        return os.path.isfile(self._link) and (follow_symlinks or not self.is_symlink())


class ScandirIterator:
    """The equivalent of the iterator that `os.scandir` returns."""

    def __init__(self, entries: list[ViewEntry]) -> None:
        self._entries: Iterator[ViewEntry] = iter(entries)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> ViewEntry:
        return next(self._entries)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter(())
