"""Making up a file or a folder of examples at the moment when the program opens or lists it."""

import ast
import builtins
import contextlib
import functools
import inspect
import os
import re
import sys
from collections.abc import Sequence
from typing import Any

from tpuready.guard.patching import before_builtins
from tpuready.importhooks import after_import
from tpuready.records.location import Location
from tpuready.rehearsal import frames
from tpuready.rehearsal.data import callers, hints, names, places
from tpuready.rehearsal.data.places import Outside
from tpuready.rehearsal.session import Session

_DATA_FILE = re.compile(r"(?i)\.(txt|csv|tsv|jsonl|bin|npy|npz|gz|model|spm|jpe?g|png|bmp|gif)$")
_READS_PICTURES = r"imread|load_img|decode_(jpeg|png|image)|read_image|Image|ImageFolder|flow_from_directory"
_CLASS_LOADERS = ("keras.src.legacy.preprocessing", "tf_keras.src.preprocessing", "torchvision.")
_CLASS_NAME = re.compile(r"(?i)class|label|categor|folder|dir|breed|species")
_EXAMPLES = 512


def install(session: Session) -> None:
    listing = functools.partial(_before_listing, session)
    before_builtins({builtins.open: functools.partial(_before_open, session), os.listdir: listing, os.scandir: listing})
    session.patcher.change_argument(os.path, "getsize", 0, "filename", functools.partial(_supplied, session))
    after_import("tensorflow.python.lib.io.file_io", functools.partial(_patch_gfile, session))
    after_import("cv2", functools.partial(_patch_imread, session))
    for package in ("keras", "tf_keras"):
        after_import(f"{package}.src.utils.dataset_utils", functools.partial(_patch_keras, session))


def _wanting(session: Session, path: str) -> Location | None:
    """Return the user's line that needs a path which is missing here, unless it allows for that."""
    if os.path.exists(path) or names.is_output(path) or not (place := callers.user(session)):
        return None
    return None if callers.allows_for_no_file(session) or not places.can_make_up(session, path) else place


def _before_open(session: Session, file: Any = None, mode: Any = "r", *args: Any, **kwargs: Any) -> None:
    if not isinstance(file, str | os.PathLike) or not _DATA_FILE.search(path := os.fsdecode(file)):
        return
    if "r" not in str(mode):  # what the program writes is no longer made up
        session.part(Outside).made_up_files.discard(os.path.abspath(path))
    elif "://" not in path and _wanting(session, path):
        from tpuready.rehearsal.data import files

        with contextlib.suppress(OSError):  # the program then finds that the file is missing
            files.supply(session, path)


def _supplied(session: Session, path: Any) -> Any:
    _before_open(session, path)
    return path


def _patch_gfile(session: Session, file_io: Any) -> None:
    @session.patcher.around(file_io.FileIO, "__init__")
    def _(initialize: Any, file: Any, name: Any, mode: str, *args: Any, **kwargs: Any) -> None:
        if "r" in mode and _DATA_FILE.search(path := os.fsdecode(name)) and _wanting(session, path):
            from tpuready.rehearsal.data import files

            files.supply(session, path)
        initialize(file, name, mode, *args, **kwargs)

    @session.patcher.around(file_io, "is_directory")
    def _(is_directory: Any, dirname: Any) -> Any:
        # `gfile.listdir` asks this first. It is exported before a patch could replace it.
        if any(frame.f_code is file_io.list_directory_v2.__code__ for frame in frames.outwards(sys._getframe())):
            _before_listing(session, dirname)
        return is_directory(dirname)


def _patch_imread(session: Session, cv2: Any) -> None:
    supplied = functools.partial(_supplied, session)
    session.patcher.change_argument(cv2, "imread", 0, "filename", supplied, optional=True)


def _before_listing(session: Session, path: Any = None) -> None:
    if not isinstance(path, str | os.PathLike) or os.path.exists(places.local(session, folder := os.fsdecode(path))):
        return
    modules = [frames.module_of(frame) for frame in frames.outwards(sys._getframe())]
    if "glob" in modules or "shutil" in modules or not (place := _wanting(session, folder)):
        return
    is_top = places.root_of(folder) == places.portable(folder).rstrip("/")
    with contextlib.suppress(OSError):
        if hints.text(session).mentions(_READS_PICTURES) and not is_top:
            is_loader = any(module.startswith(_CLASS_LOADERS) for module in modules)
            _fill(session, folder, ".jpg", _classes(session) if is_loader or _lists_classes(session, place) else [""])
        elif places.is_promised(session, folder):
            places.make_folder(session, places.local(session, folder))
            places.say_guessed(session, f"{folder} was listed as empty", places.advice(session, f"{folder}/"))


def _lists_classes(session: Session, place: Location) -> bool:
    """Say whether a line gives its listing a name such as `class_names`."""
    nodes = (node for node in ast.walk(session.code.tree_at(place)) if getattr(node, "lineno", 0) == place.line)
    stored = (node for node in nodes if isinstance(getattr(node, "ctx", None), ast.Store))
    return any(_CLASS_NAME.search(ast.unparse(node)) for node in stored)


def _classes(session: Session) -> list[str]:
    from tpuready.rehearsal.data import columns

    return [f"class{number}" for number in range(columns.class_count(hints.text(session)))]


def _fill(session: Session, folder: str, suffix: str, classes: Sequence[str]) -> None:
    """Write pictures or texts, with a folder for each class. They are named as a made-up table names them."""
    from tpuready.rehearsal.data import contents

    count = max(_EXAMPLES, 2 * hints.batch_size(), 2 * len(classes))
    lines, size = contents.sentences(count), hints.image_size(session)
    for name in classes:
        places.make_folder(session, os.path.join(places.local(session, folder), name))
    for number, line in enumerate(lines):
        name = os.path.join(classes[number % len(classes)], f"{number:05}{suffix}")
        with open(path := os.path.abspath(os.path.join(places.local(session, folder), name)), "wb") as file:
            file.write(line.encode() if suffix == ".txt" else contents.picture(*size, 3, number % 8))
        session.part(Outside).made_up_files.add(path)
    what = ("texts" if suffix == ".txt" else "pictures") + (f" of {len(classes)} classes" if classes[0] else "")
    places.say_guessed(session, f"{folder} was filled with made-up {what}", places.advice(session, f"{folder}/"))


def _patch_keras(session: Session, module: Any) -> None:
    @session.patcher.around(module, "index_directory", optional=True)
    def _(index: Any, *args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(index).bind(*args, **kwargs).arguments
        folder = os.fspath(given["directory"])
        suffix = next((each for each in (".jpg", ".txt") if each in given["formats"]), None)
        if suffix and (places.can_make_up(session, folder) or places.is_left_empty(session, folder)):
            classes = given.get("class_names") or _classes(session)
            _fill(session, folder, suffix, classes if given["labels"] == "inferred" else [""])
        return index(*args, **kwargs)
