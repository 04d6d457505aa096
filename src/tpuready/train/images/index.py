"""Find the images of a folder, and their classes."""

import os
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tpuready.records.units import counted
from tpuready.train.images.formats import READABLE, SUFFIXES, foreign_files, head_of, starts_readable
from tpuready.train.images.messages import FolderError, some, warn

_LITTER = {"__MACOSX", "__pycache__", "@eaDir"}
# What Windows, file servers and file systems keep at the top of a drive: deleted files, snapshots and rescued pieces.
_SYSTEM_FOLDER = re.compile(
    r"(?i:\$recycle\.bin|system volume information|[#@]recycle|#snapshot|@recently-snapshot|lost\+found)"
    r"|RECYCLER|FOUND\.\d{3}|Network Trash Folder"
)
_SPLIT_NAMES = {"train", "training", "test", "testing", "val", "valid", "validation"}


class Listing(NamedTuple):
    """Files as sorted POSIX paths relative to the folder; `labels` is empty when there are no classes."""

    filenames: list[str]
    labels: list[int]
    class_names: list[str]


def layout_error(root: Path, problem: str) -> FolderError:
    """Say what is wrong with a folder and how one should look."""
    return FolderError(
        f"{root} {problem}; expected a subfolder for each class, as in {root / 'cats' / '1.jpg'} and "
        f"{root / 'dogs' / '2.jpg'}"
    )


def require_folder(root: Path) -> None:
    """Refuse a path that is not a folder."""
    if not root.is_dir():
        raise layout_error(root, "is a file, not a folder" if root.exists() else "does not exist")


def require_distinct(argument: str, classes: Sequence[str]) -> None:
    """Refuse anything but a list of names that differ."""
    if isinstance(classes, str) or len(set(classes)) != len(classes):
        raise FolderError(f"{argument} must be a list of distinct subfolder names, not {classes!r}")


def is_litter(name: str) -> bool:
    """Tell whether a file or folder is the kind that editors, archivers and operating systems leave behind."""
    return _is_hidden(name) or _SYSTEM_FOLDER.fullmatch(name) is not None


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in _LITTER


def warn_about_splits(root: Path, class_names: Sequence[str]) -> None:
    """Warn when the classes are really the parts of a data set that is already split."""
    if len(class_names) > 1 and {name.lower() for name in class_names} <= _SPLIT_NAMES:
        warn(f"the classes of {root} are {some(class_names)}; you probably meant one of those subfolders", stacklevel=4)


def list_folder(root: Path, classes: Sequence[str] | None, labelled: bool) -> Listing:
    """List the images under `root`, labelled by their top subfolder if there are any and `labelled` is set."""
    require_folder(root)
    files = sorted(_walk(root, is_litter))
    images = [name for name in files if _is_image(root, name)]
    foreign = foreign_files(root, sorted(set(files).difference(images)))
    if not images and foreign:
        raise FolderError(f"{root} holds no {READABLE} images: {foreign}")
    if not images:
        raise layout_error(root, f"holds no {READABLE} images")
    if foreign:
        warn(f"{root}: {foreign}", stacklevel=3)
    by_folder: dict[str, list[str]] = {}
    for name in images:
        by_folder.setdefault(name.partition("/")[0] if "/" in name else "", []).append(name)
    loose = by_folder.pop("", [])
    if not labelled or (not by_folder and classes is None):
        return Listing(images, [], [])

    subfolders = sorted(path.name for path in root.iterdir() if path.is_dir() and not is_litter(path.name))
    if classes is None:
        classes = sorted(by_folder)
        warn_about_splits(root, classes)
        if empty := [name for name in subfolders if name not in by_folder and not (root / name).is_symlink()]:
            warn(f"{root}: no images in {some(empty)}, so no class was made for it", stacklevel=3)
    require_distinct("classes", classes)
    if missing := [str(name) for name in classes if name not in subfolders]:
        raise FolderError(f"{root} has no subfolder {some(missing)}; it has {some(subfolders) or 'none'}")
    if loose:
        warn(
            f"{root}: left out {counted(len(loose), 'image')} outside the class subfolders ({some(loose)}); "
            "labelled=False takes every image",
            stacklevel=3,
        )
    members = [by_folder.get(name, []) for name in classes]
    if not any(members):
        raise layout_error(root, f"holds no images in the classes {list(classes)}")
    labels = [label for label, names in enumerate(members) for _ in names]
    return Listing([name for names in members for name in names], labels, list(classes))


def images_with_system_folders(root: Path) -> list[str]:
    """List the images under `root`, sorted, with those in a recycle bin or the like. A stored run may count them."""
    return [name for name in sorted(_walk(root, _is_hidden)) if _is_image(root, name)]


def _is_image(root: Path, name: str) -> bool:
    return name.lower().endswith(SUFFIXES) or starts_readable(head_of(root / name))


def _walk(root: Path, passed_over: Callable[[str], bool]) -> Iterator[str]:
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
