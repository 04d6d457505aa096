"""Send the paths that common libraries open in native code through the view, where writing is allowed."""

import functools
import re
import sys
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from tpuready.guard.patching import Function, LibraryPatches, Translate, argument, translated
from tpuready.guard.view.files import View
from tpuready.patching import Patcher

_SQLITE_URI = re.compile(r"file:(?://(?:localhost)?(?=/))?(?:/(?=[A-Za-z]:))?(?P<path>[^?#]*)(?P<query>[^#]*).*", re.S)


def install(view: View, patches: LibraryPatches) -> None:
    """Patch each library when the program imports it."""

    def redirect(module: str, functions: tuple[str, ...], index: int, name: str, translate: Translate) -> None:
        for function in functions:
            patches.change_argument(module, function, index, name, lambda path: translated(path, translate))

    def unless_remote(translate: Translate) -> Translate:
        return lambda path: path if "://" in path else translate(path)

    def write_unless_text(source: str) -> str:
        return source if "\n" in source else view.write(source)

    read_local, write_local, write_local_tree = map(unless_remote, (view.read, view.write, view.copy_up_tree))
    patches.apply("_sqlite3", "connect", functools.partial(_connect_in_view, view))
    patches.around("h5py._hl.files", "File.__init__", functools.partial(_open_hdf5, view))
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
    redirect("pyarrow.parquet.core", ("ParquetWriter.__init__",), 1, "where", write_local)
    redirect("pyarrow.parquet.core", ("read_table",), 0, "source", read_local)
    redirect("pyarrow.feather", ("write_feather",), 1, "dest", write_local)
    redirect("pyarrow.feather", ("read_table",), 0, "source", read_local)
    redirect("pyarrow.csv", ("write_csv",), 1, "output_file", write_local)
    redirect("pyarrow.csv", ("read_csv",), 0, "input_file", read_local)
    redirect("pyarrow.dataset", ("write_dataset",), 1, "base_dir", write_local_tree)
    patches.apply("pyarrow", "OSFile", functools.partial(_open_arrow_files_in_view, view))
    patches.expect("h5py")
    patches.expect("jax")


def _tensorstore_spec(view: View, spec: Any) -> Any:
    """Translate the folders in a specification. TensorStore replaces a file as a whole, so none needs copying."""

    def copy_up(path: str) -> str:
        return view.copy_up_tree(path, files=False) + ("/" if path.endswith("/") else "")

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


def _open_arrow_files_in_view(view: View, patcher: Patcher, pyarrow: Any) -> None:
    def opening(original: Function, path: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        return original(translated(path, view.read if mode in ("r", "rb") else view.write), mode, *args, **kwargs)

    class OSFile(pyarrow.OSFile):
        def __new__(cls, *args: Any, **kwargs: Any) -> Any:
            return opening(functools.partial(super().__new__, cls), *args, **kwargs)

    patcher.replace(pyarrow, "OSFile", OSFile)
    patcher.around(pyarrow, "memory_map")(opening)


def _connect_in_view(view: View, patcher: Patcher, native: Any) -> None:
    def locate(database: str) -> str:
        uri = _SQLITE_URI.fullmatch(database)
        path = unquote(uri["path"], errors="surrogateescape") if uri else database
        if path in ("", ":memory:") or (uri and re.search(r"[?&](mode=memory|vfs=memdb)(&|$)", uri["query"])):
            return database
        # The journal lies beside the file that a link leads to.
        place = view.copy_up_prefix(view.write(path))
        return Path(place).as_uri() + uri["query"] if uri else place

    patcher.change_argument(native, "connect", 0, "database", lambda database: translated(database, locate))
    for name in ("sqlite3", "sqlite3.dbapi2"):
        if module := sys.modules.get(name):
            patcher.add(module, "connect", native.connect)
