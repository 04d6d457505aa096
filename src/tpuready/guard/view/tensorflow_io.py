"""Send the paths that TensorFlow opens in native code through the view, and refuse remote ones."""

import functools
import os
import re
import shutil
import sys
from types import ModuleType
from typing import Any

from tpuready.guard import refusals
from tpuready.guard.patching import Function, LibraryPatches, Translate, translated
from tpuready.guard.view.files import View

FILE_SYSTEM = "tensorflow.python.lib.io._pywrap_file_io"

# For each module under tensorflow.python: function, position and name of its path, and what it does there.
PATHS: dict[str, list[tuple[str, int, str, str]]] = {
    "lib.io._pywrap_file_io": [
        ("BufferedInputStream", 0, "filename", "read"),
        ("ReadFileToString", 0, "filename", "read"),
        ("FileExists", 0, "filename", "read"),
        ("Stat", 0, "filename", "read"),
        ("IsDirectory", 0, "dirname", "read"),
        ("GetChildren", 0, "dirname", "read"),
        ("WriteStringToFile", 0, "filename", "write"),
        ("DeleteFile", 0, "filename", "entry"),
        ("CreateDir", 0, "dirname", "entry"),
        ("RecursivelyCreateDir", 0, "dirname", "write"),
        ("CopyFile", 0, "src", "read"),
        ("RenameFile", 0, "src", "entry"),
        ("RenameFile", 1, "target", "entry"),
    ],
    "lib.io.tf_record": [
        ("TFRecordWriter.__init__", 1, "path", "replace"),
        ("tf_record_iterator", 0, "path", "read"),
        ("tf_record_random_reader", 0, "path", "read"),
    ],
    "ops.gen_io_ops": [
        ("read_file", 0, "filename", "read"),
        ("restore_v2", 0, "prefix", "read"),
        ("write_file", 0, "filename", "replace"),
        ("save_v2", 0, "prefix", "prefix"),
        ("merge_v2_checkpoints", 0, "checkpoint_prefixes", "prefix"),
        ("merge_v2_checkpoints", 1, "destination_prefix", "prefix"),
    ],
    "ops.gen_dataset_ops": [
        ("tf_record_dataset", 0, "filenames", "read"),
        ("tf_record_dataset_v2", 0, "filenames", "read"),
        ("text_line_dataset", 0, "filenames", "read"),
        ("fixed_length_record_dataset_v2", 0, "filenames", "read"),
        ("cache_dataset", 1, "filename", "prefix"),
        ("cache_dataset_v2", 1, "filename", "prefix"),
    ],
    "ops.gen_experimental_dataset_ops": [
        ("csv_dataset_v2", 0, "filenames", "read"),
        ("load_dataset", 0, "path", "read"),
        ("dataset_to_tf_record", 1, "filename", "replace"),
        ("save_dataset", 1, "path", "tree"),
        ("save_dataset_v2", 1, "path", "tree"),
        ("snapshot_dataset_v2", 1, "path", "tree"),
    ],
    "ops.gen_lookup_ops": [("initialize_table_from_text_file_v2", 1, "filename", "read")],
    "ops.gen_summary_ops": [("create_summary_file_writer", 1, "logdir", "write")],
    "client._pywrap_events_writer": [("EventsWriter", 0, "file_prefix", "prefix")],
    "training.py_checkpoint_reader": [("CheckpointReader", 0, "filename", "read")],
    "saved_model.save": [("save_and_return_nodes", 1, "export_dir", "tree")],
    "saved_model.fingerprinting": [("read_fingerprint", 0, "export_dir", "read")],
    "profiler.profiler_v2": [("start", 0, "logdir", "tree")],
}

_REMOTE = "^(gs|s3|hdfs|az|http|https)://"


def install(view: View, patches: LibraryPatches) -> None:
    """Patch each of TensorFlow's modules as it loads, before the others import names from it."""
    paths = _Paths(view)
    patches.around(FILE_SYSTEM, "WritableFile", paths.writable_file)
    patches.around(FILE_SYSTEM, "CopyFile", paths.copy_file)
    patches.around(FILE_SYSTEM, "DeleteRecursively", paths.delete_recursively)
    patches.around(FILE_SYSTEM, "GetMatchingFiles", paths.get_matching_files)
    patches.around("tensorflow.python.ops.gen_io_ops", "matching_files", paths.matching_files)
    patches.change_argument(
        "tensorflow.python.ops.gen_logging_ops", "print_v2", 1, "output_stream", paths.output_stream
    )
    for module, functions in PATHS.items():
        for function, index, name, use in functions:
            change = functools.partial(paths.change, use)
            patches.change_argument(f"tensorflow.python.{module}", function, index, name, change)
            if module.startswith("ops.gen_") and use != "read":  # the same operation in tf.raw_ops
                raw_op = function.title().replace("_", "").replace("Tf", "TF")
                patches.change_argument(f"tensorflow.python.{module}", raw_op, index, name, change)
    patches.expect("tensorflow")


def into_view(root: str, drive: str) -> list[tuple[str, str]]:
    """Give the regular expressions and replacements that do in a graph what `View.shadow` does.

    `drive` is the current one on Windows, such as `C:`, and empty elsewhere.
    """
    pattern, replacement = re.escape(root), root.replace("\\", "\\\\")
    if not drive:
        return [(f"^({pattern})?/", replacement + "/")]
    return [
        (r"^([\\/][^\\/])", drive.replace("\\", "\\\\") + r"\1"),
        (rf"^(?:{pattern}[\\/]([A-Za-z])|([A-Za-z]):)[\\/]", replacement + r"\\\1\2\\"),
    ]


def out_of_view(root: str, drive: str) -> tuple[str, str]:
    """Give the regular expression and replacement that undo `into_view`."""
    if not drive:
        return f"^{re.escape(root)}/", "/"
    return rf"^{re.escape(root)}[\\/]([A-Za-z])[\\/]", r"\1:\\"


class _Paths:
    def __init__(self, view: View) -> None:
        self._view = view
        self._drive = os.path.splitdrive(os.getcwd())[0]
        self._uses: dict[str, Translate] = {
            "read": self._shadow,
            "write": view.write,
            "replace": functools.partial(view.write, keep=False),
            "entry": view.entry,
            "prefix": view.copy_up_prefix,
            "tree": view.copy_up_tree,
        }

    def writable_file(self, original: Function, filename: Any, mode: str | bytes) -> Any:
        return original(self.change("write" if "a" in os.fsdecode(mode) else "replace", filename), mode)

    def copy_file(self, original: Function, src: Any, target: Any, overwrite: bool) -> None:
        if os.path.isdir(target):
            target = os.path.join(target, os.path.basename(src))
        original(src, self.change("write", target), overwrite)

    def delete_recursively(self, original: Function, dirname: Any) -> None:
        # TensorFlow's own would follow the proxies, and empty the real folders.
        place = self.change("entry", dirname)
        if os.path.islink(place) or os.path.isfile(place):
            os.unlink(place)
        elif os.path.isdir(place):
            shutil.rmtree(place)
        else:
            original(place)

    def get_matching_files(self, original: Function, pattern: Any) -> list[Any]:
        viewed = self.change("read", pattern)
        return [path if viewed == pattern else translated(path, self._view.logical) for path in original(viewed)]

    def matching_files(self, original: Function, pattern: Any, name: str | None = None) -> Any:
        """Run the op that lists files, so that the names keep the form of the pattern."""
        found = original(self.change("read", pattern), name)
        return sys.modules["tensorflow"].strings.regex_replace(found, *out_of_view(self._view.root, self._drive))

    def output_stream(self, stream: str) -> str:
        """Translate where `tf.print` writes."""
        return "file://" + self.change("write", stream) if stream.startswith("file://") else stream

    def _shadow(self, path: str) -> str:
        is_rooted = os.path.isabs(path) or path.startswith(("/", os.sep))
        return self._view.shadow(path if os.name != "nt" else os.path.abspath(path)) if is_rooted else path

    def _translate(self, use: str, path: str) -> str:
        if re.match(_REMOTE, path):
            return refusals.REFUSED_SCHEME + path
        path = path.removeprefix("file://")
        return path if "://" in path else self._uses[use](path)

    def change(self, use: str, value: Any) -> Any:
        """Translate a path, a list or array of paths, or a tensor of them."""
        if isinstance(value, str | bytes | os.PathLike):
            return translated(value, functools.partial(self._translate, use))
        if isinstance(value, list | tuple):
            return [self.change(use, item) for item in value]
        if hasattr(value, "tolist"):
            return self.change(use, value.tolist())
        tf = sys.modules["tensorflow"]
        if not tf.is_tensor(value) or value.dtype != tf.string or _is_being_exported():
            return value
        if tf.executing_eagerly():
            return tf.constant(self.change(use, value.numpy()), tf.string)
        return self._change_in_graph(tf, use, value)

    def _change_in_graph(self, tf: ModuleType, use: str, value: Any) -> Any:
        if use != "read":
            [changed] = tf.numpy_function(lambda paths: [self.change(use, paths)], [value], [tf.string])
            return tf.ensure_shape(changed, value.shape)
        value = tf.strings.regex_replace(value, _REMOTE, refusals.REFUSED_SCHEME + r"\1://")
        for pattern, replacement in into_view(self._view.root, self._drive):
            value = tf.strings.regex_replace(value, pattern, replacement)
        return value


def _is_being_exported() -> bool:
    """Say whether a SavedModel is tracing its functions, which must hold no trace of the view."""
    context = sys.modules.get("tensorflow.python.saved_model.save_context")
    return context is not None and context.in_save_context() and not sys.modules["tensorflow"].executing_eagerly()
