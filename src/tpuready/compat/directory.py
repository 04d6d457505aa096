"""`flow_from_directory`: the original's classes and files, with warnings where they mislead."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np

from tpuready.compat.files import FileIterator
from tpuready.records.units import counted
from tpuready.train.images.arguments import one_of
from tpuready.train.images.formats import SUFFIXES, foreign_files
from tpuready.train.images.index import layout_error, names_of_a_split, require_folder
from tpuready.train.images.layout import Tree, why_not_classes
from tpuready.train.images.messages import FolderError, some, warn
from tpuready.train.images.walk import is_litter


class DirectoryIterator(FileIterator):
    """Batches from a folder with a subfolder for each class."""

    def _load(
        self, directory: str | os.PathLike[str], classes: Sequence[str] | None, class_mode: str | None, follow: bool
    ) -> Self:
        one_of("class_mode", class_mode, ("categorical", "binary", "sparse", "input", None))
        root = Path(directory)
        require_folder(root)
        chosen = classes is not None and len(classes) > 0
        names = list(classes) if classes is not None and chosen else _subfolders(root)
        everything = {name: _walk(root, name, follow) for name in names}
        images = {
            name: [file for file in files if file.lower().endswith(self.white_list_formats)]
            for name, files in everything.items()
        }
        others = [file for files in everything.values() for file in files if not file.lower().endswith(SUFFIXES)]
        foreign = foreign_files(root, (file for file in others if not is_litter(os.path.basename(file))))
        if foreign and not any(images.values()):
            raise FolderError(f"{root} has no PNG, JPEG, BMP, PPM or TIFF in a subfolder: {foreign}")
        if not any(images.values()):
            raise layout_error(root, "has no PNG, JPEG, BMP, PPM or TIFF in a subfolder (classes=['.'] reads it flat)")
        if foreign:
            warn(f"{root}: {foreign}", stacklevel=3)
        if not chosen and (dangling := sorted(path.name for path in root.iterdir() if not os.path.exists(path))):
            warn(f"{root}: {some(dangling)} links to nothing, so it counts as no class", stacklevel=3)
        for message in _doubts(everything, images, chosen, class_mode):
            warn(f"{root}: {message}", stacklevel=3)

        self.directory, self.class_mode, self.num_classes = directory, class_mode, len(names)
        self.class_indices = {name: index for index, name in enumerate(names)}
        # macOS's "._" companions are no images, and stop the original. They go after the split, to keep it the same.
        examples = [
            (file, self.class_indices[name])
            for name, files in images.items()
            for file in files[self._subset_of(len(files))]
            if not os.path.basename(file).startswith("._")
        ]
        kept = self._open(directory, [file for file, _ in examples])
        self.classes = np.array([label for _, label in examples], np.int32)[kept]
        print(f"Found {self.samples} images belonging to {self.num_classes} classes.")
        return self


def _subfolders(root: Path) -> list[str]:
    return sorted(path.name for path in root.iterdir() if os.path.isdir(path))


def _walk(root: Path, name: str, follow_links: bool) -> list[str]:
    """List one class's files relative to `root`, sorted by folder and then by name."""
    top = os.path.join(root, name)
    found: list[tuple[str, str]] = []
    for folder, subfolders, files in os.walk(top, followlinks=follow_links):
        found.extend((folder, file) for file in files)
        if follow_links:
            here = Path(folder)
            above = {place for step in (here, *here.parents) for place in (step.resolve(), *step.resolve().parents)}
            subfolders[:] = [subfolder for subfolder in subfolders if (here / subfolder).resolve() not in above]
    return [os.path.join(name + folder[len(top) :], file) for folder, file in sorted(found)]


def _odd_layout(images: dict[str, list[str]], class_mode: str | None) -> str | None:
    """Say why `ImageFolder` would not take these folders for the classes."""
    tree = Tree.of(Path(file).as_posix() for name, files in images.items() if not is_litter(name) for file in files)
    if class_mode in ("input", None):
        return None
    if len(tree.levels()) > 1:
        return f"{some(list(tree.subfolders))} counts as the only class, although it only wraps other folders"
    if reason := why_not_classes(tree):
        return f"its subfolders count as classes, although {reason}; you probably meant one of those subfolders"
    return names_of_a_split(list(images))


def _doubts(
    everything: dict[str, list[str]], images: dict[str, list[str]], chosen: bool, class_mode: str | None
) -> list[str]:
    """Say where the original's reading of a folder is probably not what its user wants."""
    doubts = []
    if not chosen and (layout := _odd_layout(images, class_mode)):
        doubts.append(layout)
    hidden = [] if chosen else [name for name in images if is_litter(name)]
    if hidden:
        doubts.append(f"{some(hidden)} counts as a class and shifts the labels; delete it or pass classes=[...]")
    if empty := [name for name, files in images.items() if not files and name not in hidden]:
        doubts.append(f"{some(empty)} counts as a class but holds no images")
    if class_mode == "binary" and len(images) > 2:
        doubts.append(f'class_mode="binary" gives labels up to {len(images) - 1} here; use "sparse" or "categorical"')
    copies = [
        file
        for name, files in images.items()
        for file in files
        if any(map(is_litter, file[len(name) :].split(os.sep)[:-1])) and not os.path.basename(file).startswith("._")
    ]
    if copies:
        doubts.append(f"images in hidden folders count as examples ({some(copies)})")
    passed_over = [
        file
        for files in everything.values()
        for file in files
        if file.lower().endswith(SUFFIXES) and not file.lower().endswith(FileIterator.white_list_formats)
    ]
    if passed_over:
        count = counted(len(passed_over), "image")
        doubts.append(f"left out {count} by suffix ({some(passed_over)}); tpuready.ImageFolder reads every one")
    return doubts
