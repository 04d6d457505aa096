"""Giving a pattern for outside data some files to match."""

import ast
import fnmatch
import glob
import itertools
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tpuready.guard.patching import rewrite
from tpuready.guard.tensorflow_io import FILE_SYSTEM
from tpuready.importhooks import after_import
from tpuready.rehearsal import channel, frames
from tpuready.rehearsal.data import buckets, hints, names, places
from tpuready.rehearsal.patching import around

# The modules between a program's call and the patched function.
_GO_BETWEEN = (
    "tpuready.",
    "glob",
    "tensorflow.python.lib.io.",
    "tensorflow.python.util.",
    "tensorflow.python.autograph.",
    "tensorflow.python.ops.gen_io_ops",
    "tensorflow.python.data.ops.dataset_ops",
)

invented: set[str] = set()
"""The absolute local paths of the files that were made up; those for records are empty until they are read."""
_folders: set[str] = set()


def install() -> None:
    """Patch Python's `glob`, `tf.io.gfile.glob`, and the op behind `list_files`."""
    around(glob, "iglob")(_iglob)
    after_import(FILE_SYSTEM, _patch_gfile)
    after_import(
        "tensorflow.python.ops.gen_io_ops", lambda ops: rewrite(ops, "matching_files", 0, "pattern", _offer_all)
    )


def wanted(path: str) -> int:
    """Return how many records the split that a path belongs to should have."""
    hints.note_path(path)
    height, width = hints.image_size()
    return names.records_wanted(path, height * width, hints.batch_size())


def _asked_by_user() -> bool:
    for frame in frames.outwards(sys._getframe()):
        if not frame.f_globals.get("__name__", "").startswith(_GO_BETWEEN):
            return frames.locate(frame) is not None
    return False


def _iglob(iglob: Any, pathname: Any, *args: Any, **kwargs: Any) -> Iterator[Any]:
    if not isinstance(pathname, str) or "://" in pathname or not _asked_by_user():
        return iglob(pathname, *args, **kwargs)
    _offer(pathname)
    found = iglob(pathname, *args, **kwargs)
    if not (first := list(itertools.islice(found, 1))):
        _say_unmatched(pathname)
    return itertools.chain(first, found)


def _patch_gfile(module: Any) -> None:
    matching = module.GetMatchingFiles

    def get_matching_files(pattern: Any) -> list[Any]:
        if not _asked_by_user():
            return matching(pattern)
        _offer(os.fsdecode(pattern))
        if not (found := matching(pattern)):
            _say_unmatched(os.fsdecode(pattern))
        return found

    module.GetMatchingFiles = get_matching_files


def _offer_all(patterns: Any) -> Any:
    for pattern in buckets.texts_of(patterns):
        _offer(pattern)
    return patterns


def _say_unmatched(pattern: str) -> None:
    pattern = places.portable(pattern)
    # Where the folder is there and not a sample, the real run finds nothing either.
    is_there = os.path.isdir(places.local(names.folder_of(pattern) or ".")) and not places.root_of(pattern)
    if not is_there and not names.is_output(pattern):
        advice = places.remedy(pattern)
        channel.gap("missing-data", f"no file on this machine matches {pattern}; {advice}", "data", advice)


def _offer(pattern: str) -> None:
    pattern = places.portable(pattern)
    if not places.is_unmapped(pattern) or names.is_output(pattern):
        return
    folder = os.path.abspath(places.local(names.folder_of(pattern)))
    if (os.path.isdir(folder) and folder not in _folders) or _has_invented(pattern):
        return
    paths = names.invent(pattern, wanted(pattern), _reads_records())
    for number, path in enumerate(paths):
        _create(Path(os.path.abspath(places.local(path))), number)
    if paths:
        places.say_made_up(f"the files that match {pattern} were made up", places.remedy(pattern))


def _create(file: Path, number: int) -> None:
    from tpuready.rehearsal.data import contents

    _folders.update(str(folder) for folder in file.parents if not folder.exists())
    file.parent.mkdir(parents=True, exist_ok=True)
    kind = contents.IMAGE_FORMATS.get(file.suffix.lower())
    file.write_bytes(contents.picture(*hints.image_size(), 3, number % 8, kind) if kind else b"")
    invented.add(str(file))


def _reads_records() -> bool:
    """Say whether the program, with the cells still to come, names TensorFlow's reader of records."""
    nodes = (node for tree in frames.trees() for node in ast.walk(tree))
    return any(getattr(node, field, None) == "TFRecordDataset" for node in nodes for field in ("attr", "id", "name"))


def _has_invented(pattern: str) -> bool:
    return bool(fnmatch.filter(invented, os.path.abspath(places.local(pattern))))
