"""Send the paths that libraries open in native code through the view."""

import functools
import os
import sys
from typing import Any

from tpuready.guard import sqlite
from tpuready.guard.patching import Function, LibraryPatches, argument, translated
from tpuready.guard.view import View


def install(view: View, patches: LibraryPatches) -> None:
    """Patch each library when the program imports it."""

    def redirect(module: str, functions: tuple[str, ...], index: int, name: str, translate: Any) -> None:
        for function in functions:
            patches.change_argument(module, function, index, name, lambda path: translated(path, translate))

    def read_local(path: str) -> str:
        return path if "://" in path else view.read(path)

    def write_unless_text(source: str) -> str:
        return source if "\n" in source else view.write(source)

    def write_local_tree(path: str) -> str:
        return path if "://" in path else view.copy_up_tree(path)

    patches.apply("_sqlite3", "connect", functools.partial(sqlite.patch, view))
    patches.around("h5py._hl.files", "File.__init__", functools.partial(_open_hdf5, view))
    patches.around("h5py._hl.group", "Group.__getitem__", _follow_hdf5_links)
    redirect("h5py._hl.base", ("is_hdf5",), 0, "fname", view.read)
    redirect("cv2", ("imread", "imreadmulti", "VideoCapture"), 0, "filename", read_local)
    redirect("cv2", ("imwrite", "imwritemulti", "VideoWriter"), 0, "filename", view.write)
    redirect("cv2", ("FileStorage",), 0, "filename", write_unless_text)
    redirect("jax._src.profiler", ("start_trace",), 0, "log_dir", write_local_tree)
    for module in ("_dbm", "_gdbm"):  # shelve's
        redirect(module, ("open",), 0, "filename", view.copy_up_prefix)
    redirect("readline", ("write_history_file",), 0, "filename", view.write)
    for function in ("open", "KvStore.open"):  # Orbax's
        patches.change_argument("tensorstore", function, 0, "spec", functools.partial(_tensorstore_spec, view))
    patches.expect("h5py")
    patches.expect("jax")


def _tensorstore_spec(view: View, spec: Any) -> Any:
    """Translate the folders in a specification. TensorStore replaces a file as a whole, so none needs copying."""

    def copy_up(path: str) -> str:
        return view.copy_up_tree(path, files=not view.has_links) + ("/" if path.endswith("/") else "")

    if isinstance(spec, str) and spec.startswith("file://"):
        path, bar, adapters = spec.removeprefix("file://").partition("|")
        return f"file://{copy_up(path)}{bar}{adapters}"
    if isinstance(spec, dict):
        if spec.get("driver") == "file":
            return {**spec, "path": copy_up(spec.get("path") or "./")}
        return {key: _tensorstore_spec(view, value) for key, value in spec.items()}
    if hasattr(spec, "to_json") and (moved := _tensorstore_spec(view, spec.to_json())) != spec.to_json():
        return type(spec)(moved)
    return spec


def _open_hdf5(view: View, original: Function, file: Any, /, name: Any, *args: Any, **kwargs: Any) -> None:
    mode = argument(args, kwargs, 0, "mode") or "r"
    translate = view.read if mode == "r" else functools.partial(view.write, keep=mode != "w")
    original(file, translated(name, translate), *args, **kwargs)


def _follow_hdf5_links(original: Function, parent: Any, name: Any) -> Any:
    """HDF5 follows a link into another file by itself, and opens that file for writing if the first one is."""
    if not isinstance(name, str) or parent.file.mode == "r":
        return original(parent, name)
    h5py = sys.modules["h5py"]
    first, _, rest = name.lstrip("/").partition("/")
    group = original(parent, "/") if name.startswith("/") else parent
    link = group.get(first, getlink=True) if first not in ("", ".") else None
    if isinstance(link, h5py.ExternalLink):
        beside = os.path.join(os.path.dirname(parent.file.filename), link.filename)
        path = beside if os.path.exists(beside) else link.filename
        if not os.path.exists(path):
            return original(parent, name)
        found = h5py.File(path, "r+")[link.path]
    elif rest and isinstance(link, h5py.HardLink):
        found = original(group, first)
    else:
        return original(parent, name)
    return found[rest] if rest else found
