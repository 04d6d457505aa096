"""Giving a pattern for outside data some files to match."""

import ast
import fnmatch
import functools
import glob
import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tpuready.guard.view.tensorflow_io import FILE_SYSTEM
from tpuready.importhooks import after_import
from tpuready.records.gaps import GapCode
from tpuready.rehearsal.data import buckets, callers, hints, names, places
from tpuready.rehearsal.data.places import Outside
from tpuready.rehearsal.session import Session


def install(session: Session) -> None:
    """Patch Python's `glob`, `tf.io.gfile.glob`, the op behind `list_files`, and the search for copies."""
    session.patcher.around(glob, "iglob")(functools.partial(_iglob, session))
    for method, prefix in (("glob", ""), ("rglob", "*/")):
        session.patcher.around(Path, method)(functools.partial(_path_glob, session, prefix))
    after_import(FILE_SYSTEM, functools.partial(_patch_gfile, session))
    after_import("tensorflow.python.ops.gen_io_ops", functools.partial(_patch_matching_files, session))
    after_import("tpuready.train.images.copies", functools.partial(_patch_copies, session))


def wanted(session: Session, path: str) -> int:
    """Return how many records the split that a path belongs to should have."""
    hints.note_path(session, path)
    height, width = hints.image_size(session)
    return names.records_wanted(path, height * width, hints.batch_size())


def _iglob(session: Session, iglob: Any, pathname: Any, *args: Any, **kwargs: Any) -> Iterator[Any]:
    if not isinstance(pathname, str) or "://" in pathname or not callers.is_user(session):
        return iglob(pathname, *args, **kwargs)
    _offer(session, pathname)
    found = iglob(pathname, *args, **kwargs)
    if not (first := list(itertools.islice(found, 1))):
        _say_unmatched(session, pathname)
    return itertools.chain(first, found)


def _path_glob(session: Session, prefix: str, find: Any, folder: Path, pattern: Any, **options: Any) -> Any:
    if isinstance(pattern, str) and callers.is_user(session):
        _offer(session, f"{folder}/{prefix}{pattern}")
    return find(folder, pattern, **options)


def _patch_gfile(session: Session, module: Any) -> None:
    @session.patcher.around(module, "GetMatchingFiles")
    def _(matching: Any, pattern: Any) -> list[Any]:
        if not callers.is_user(session):
            return matching(pattern)
        _offer(session, os.fsdecode(pattern))
        if not (found := matching(pattern)):
            _say_unmatched(session, os.fsdecode(pattern))
        return found


def _patch_matching_files(session: Session, ops: Any) -> None:
    session.patcher.change_argument(ops, "matching_files", 0, "pattern", functools.partial(_offer_all, session))


def _patch_copies(session: Session, copies: Any) -> None:
    @session.patcher.around(copies, "find_copies")
    def _(find: Any, *args: Any) -> Any:
        # Made-up pictures repeat, but stand for pictures that differ.
        return [] if session.part(Outside).made_up_files else find(*args)


def _offer_all(session: Session, patterns: Any) -> Any:
    for pattern in buckets.texts_of(patterns):
        _offer(session, pattern)
    return patterns


def _say_unmatched(session: Session, pattern: str) -> None:
    pattern = places.portable(pattern)
    # Where the folder is there and not a sample, the real run finds nothing either.
    is_there = os.path.isdir(places.local(session, names.folder_of(pattern) or ".")) and not places.root_of(pattern)
    if (not is_there or places.is_left_empty(session, names.folder_of(pattern) or ".")) and not names.is_output(
        pattern
    ):
        advice = places.remedy(pattern)
        session.gap(GapCode.MISSING_DATA, f"no file on this machine matches {pattern}; {advice}", "data", advice)


def _offer(session: Session, pattern: str) -> None:
    pattern = places.portable(pattern)
    if names.is_output(pattern) or not (places.is_promised(session, pattern) or _is_local_data(session, pattern)):
        return
    folder = os.path.abspath(places.local(session, names.folder_of(pattern)))
    if (os.path.isdir(folder) and folder not in session.part(Outside).made_up_folders) or _has_invented(
        session, pattern
    ):
        return
    paths = names.invent(pattern, wanted(session, pattern), _reads_records(session))
    paths = [path for path in paths if not os.path.exists(places.local(session, path))]
    for number, path in enumerate(paths):
        _create(session, Path(os.path.abspath(places.local(session, path))), number)
    if paths:
        places.say_made_up(session, f"the files that match {pattern} were made up", places.advice(session, pattern))


def _is_local_data(session: Session, pattern: str) -> bool:
    return (names.is_image(pattern) or names.is_data(pattern)) and places.can_make_up(session, pattern)


def _create(session: Session, file: Path, number: int) -> None:
    from tpuready.rehearsal.data import contents, files

    places.make_folder(session, str(file.parent))
    with file.open("wb") as opened:  # records and Parquet tables stay empty, and are made up by their readers
        if kind := contents.IMAGE_FORMATS.get(file.suffix.lower()):
            opened.write(contents.picture(*hints.image_size(session), 3, number % 8, kind))
        elif download := files.find(session, str(file)):
            download.write(opened)
    session.part(Outside).made_up_files.add(str(file))


def _reads_records(session: Session) -> bool:
    """Say whether the program, with the cells still to come, names TensorFlow's reader of records."""
    nodes = (node for tree in session.code.trees() for node in ast.walk(tree))
    return any(getattr(node, field, None) == "TFRecordDataset" for node in nodes for field in ("attr", "id", "name"))


def _has_invented(session: Session, pattern: str) -> bool:
    return bool(fnmatch.filter(session.part(Outside).made_up_files, os.path.abspath(places.local(session, pattern))))
