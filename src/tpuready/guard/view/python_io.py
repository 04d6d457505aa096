"""Send `open` and the functions of `os` through the view."""

import abc
import builtins
import contextlib
import functools
import genericpath
import io
import os
import sys
from collections.abc import Iterator
from typing import Any

from tpuready.guard.patching import Function, Translate, argument, replace_builtins, translated
from tpuready.guard.view.descriptors import Descriptors
from tpuready.guard.view.files import View
from tpuready.guard.view.listing import ScandirIterator, ViewEntry

WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | getattr(os, "O_TEMPORARY", 0)

_READERS = ("stat", "lstat", "access", "statvfs", "getxattr", "listxattr")
_CHANGERS = (
    "chmod",
    "lchmod",
    "chown",
    "lchown",
    "chflags",
    "lchflags",
    "utime",
    "setxattr",
    "removexattr",
)
_NAMERS = ("mkdir", "mkfifo", "mknod", "unlink", "remove")
_ON_THE_LINK_ITSELF = {"lstat", "lchmod", "lchown", "lchflags"}


def install(view: View) -> None:
    """Redirect Python's own file functions for the rest of this process."""
    files = _Files(view)
    handlers: dict[str, Function] = {
        **dict.fromkeys(_READERS, files.read),
        **dict.fromkeys(_CHANGERS, files.change),
        **dict.fromkeys(_NAMERS, files.name),
        **dict.fromkeys(("rename", "replace"), files.rename),
        **dict.fromkeys(("rmdir", "chdir"), files.folder),
        **dict.fromkeys(("fchmod", "fchown"), files.change_open_file),
        "fchdir": files.enter_open_folder,
        "truncate": files.truncate,
        "open": files.open_descriptor,
        "link": files.link,
        "symlink": files.symlink,
        "readlink": files.readlink,
        "listdir": files.listdir,
        "scandir": files.scandir,
    }
    pairs = [(getattr(os, name), handler) for name, handler in handlers.items() if hasattr(os, name)]
    replace_builtins({old: functools.partial(new, old) for old, new in [*pairs, (builtins.open, files.open)]})
    _redirect_raw_files(files)
    if sys.platform == "win32":
        _avoid_native_shortcuts()


def _redirect_raw_files(files: "_Files") -> None:
    raw_file = io.FileIO

    class AnyRawFile(abc.ABCMeta):
        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, raw_file) if cls is FileIO else super().__instancecheck__(instance)

    class FileIO(io.FileIO, metaclass=AnyRawFile):
        def __init__(self, file: Any, *args: Any, **kwargs: Any) -> None:
            def start(*args: Any, **kwargs: Any) -> Any:
                raw_file.__init__(self, *args, **kwargs)
                return self

            files.open(start, file, *args, **kwargs)

    vars(io)["FileIO"] = FileIO


def _avoid_native_shortcuts() -> None:
    """From Python 3.12 on, Windows has native versions of these, which would go around the redirects."""
    names = [name for name in ("exists", "lexists", "isdir", "isfile", "islink") if hasattr(genericpath, name)]
    vars(os.path).update({name: getattr(genericpath, name) for name in names})
    vars(sys.modules["_winapi"]).pop("CopyFile2", None)  # shutil then copies through `open`


@contextlib.contextmanager
def _named(path: Any, second: Any = None) -> Iterator[None]:
    """Make errors name the path that the program gave."""
    try:
        yield
    except OSError as error:
        if error.filename is not None and not isinstance(path, int):
            error.filename = os.fspath(path)
            if second is not None:
                error.filename2 = os.fspath(second)
        raise


class _Files:
    """Each method takes the original function and then its arguments."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._descriptors = Descriptors(view)

    def _place(self, path: Any, translate: Translate, dir_fd: int | None = None) -> Any:
        if dir_fd is None:
            return translated(path, translate)
        return translated(path, lambda name: translate(os.path.join(self._descriptors.name(dir_fd), name)))

    def _call(self, original: Function, translate: Translate, path: Any, /, *args: Any, **kwargs: Any) -> Any:
        with _named(path):
            return original(self._place(path, translate, kwargs.pop("dir_fd", None)), *args, **kwargs)

    def read(self, original: Function, /, path: Any = os.curdir, *args: Any, **kwargs: Any) -> Any:
        translate = functools.partial(self._view.read, follow=_follows(original, kwargs))
        return self._call(original, translate, path, *args, **kwargs)

    def change(self, original: Function, /, path: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(path, int):
            return self.change_open_file(original, path, *args, **kwargs)
        translate = functools.partial(self._view.copy_up, follow=_follows(original, kwargs))
        return self._call(original, translate, path, *args, **kwargs)

    def change_open_file(self, original: Function, /, fd: int, *args: Any, **kwargs: Any) -> Any:
        self._descriptors.copy_up(fd)
        return original(fd, *args, **kwargs)

    def enter_open_folder(self, _: Function, /, fd: Any) -> None:
        os.chdir(fd if isinstance(fd, int) else fd.fileno())

    def truncate(self, original: Function, /, path: Any, length: int) -> None:
        # A descriptor must be open for writing, and so is one of a copy.
        self._call(original, self._view.copy_up, path, length)

    def name(self, original: Function, /, path: Any, *args: Any, **kwargs: Any) -> Any:
        is_removal = original.__name__ in ("unlink", "remove")
        return self._call(original, self._entry if is_removal else self._view.entry, path, *args, **kwargs)

    def folder(self, original: Function, /, path: Any, **kwargs: Any) -> Any:
        translate = self._entry if original.__name__ == "rmdir" else self._working_directory
        return self._call(original, translate, self._folder_of(path), **kwargs)

    def _working_directory(self, path: str) -> str:
        return self._view.copy_up(path) if os.path.isdir(path) else self._view.read(path)

    def _entry(self, path: str) -> str:
        """Give an entry that is a true folder where it looks like one, so that the system's checks apply."""
        return self._view.copy_up(path) if os.path.isdir(path) and not os.path.islink(path) else self._view.entry(path)

    def _folder_of(self, path: Any) -> Any:
        return self._descriptors.name(path) if isinstance(path, int) else os.curdir if path is None else path

    def rename(
        self, original: Function, /, src: Any, dst: Any, *, src_dir_fd: Any = None, dst_dir_fd: Any = None
    ) -> None:
        with _named(src, dst):
            original(self._place(src, self._entry, src_dir_fd), self._place(dst, self._entry, dst_dir_fd))

    def link(
        self, original: Function, /, src: Any, dst: Any, *, src_dir_fd: Any = None, dst_dir_fd: Any = None, **_: Any
    ) -> None:
        with _named(src, dst):
            original(self._place(src, self._view.copy_up, src_dir_fd), self._place(dst, self._view.entry, dst_dir_fd))

    def symlink(self, original: Function, /, src: Any, dst: Any, *args: Any, dir_fd: Any = None, **kwargs: Any) -> None:
        target = translated(src, lambda path: self._view.shadow(path) if os.path.isabs(path) else path)
        with _named(src, dst):
            original(target, self._place(dst, self._view.entry, dir_fd), *args, **kwargs)

    def readlink(self, original: Function, /, path: Any, **kwargs: Any) -> Any:
        target = self._call(original, functools.partial(self._view.read, follow=False), path, **kwargs)
        return translated(target, self._view.logical)

    def _listed(self, path: str) -> str:
        place = self._view.read(path)
        # The view's copy of the folder that holds the scratch leaves the scratch out.
        return self._view.copy_up(path) if place == os.path.dirname(self._view.scratch) else place

    def listdir(self, original: Function, /, path: Any = None) -> Any:
        return self._call(original, self._listed, self._folder_of(path))

    def scandir(self, original: Function, /, path: Any = None) -> Any:
        folder = self._folder_of(path)
        given = "" if isinstance(path, int) else os.fspath(folder)
        absolute = os.path.join(os.getcwd(), os.fsdecode(folder))
        with _named(folder), original(translated(os.fsdecode(folder), self._listed)) as entries:
            return ScandirIterator([ViewEntry(entry, given, absolute) for entry in entries])

    def open_descriptor(self, original: Function, /, path: Any, flags: int, *args: Any, **kwargs: Any) -> int:
        if flags & WRITE_FLAGS:
            translate = functools.partial(self._view.write, keep=not flags & os.O_TRUNC or bool(flags & os.O_EXCL))
        else:
            translate = functools.partial(self._view.read, follow=not flags & getattr(os, "O_NOFOLLOW", 0))
        descriptor: int = self._call(original, translate, path, flags, *args, **kwargs)
        self._descriptors.remember(descriptor, self._place(os.fsdecode(path), os.path.abspath, kwargs.get("dir_fd")))
        return descriptor

    def open(self, original: Function, /, file: Any, *args: Any, **kwargs: Any) -> Any:
        mode = argument(args, kwargs, 0, "mode") or "r"
        writes = not set("wax+").isdisjoint(mode)
        translate = functools.partial(self._view.write, keep="w" not in mode) if writes else self._view.read
        if opener := kwargs.get("opener"):
            # It calls the redirected os.open itself, and may read the name in its own way.
            kwargs["opener"] = lambda _, flags: opener(os.fspath(file), flags)
        stream = self._call(original, translate, file, *args, **kwargs)
        if not isinstance(file, int):
            buffer = getattr(stream, "buffer", stream)
            getattr(buffer, "raw", buffer).name = os.fspath(file)
            if not opener:
                self._descriptors.remember(stream.fileno(), os.path.abspath(os.fsdecode(file)))
        return stream


def _follows(original: Function, kwargs: dict[str, Any]) -> bool:
    return original.__name__ not in _ON_THE_LINK_ITSELF and bool(kwargs.get("follow_symlinks", True))
