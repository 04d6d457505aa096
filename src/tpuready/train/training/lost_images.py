"""Going on with a run after some of its images were damaged or deleted.

The order, the split and a learning-rate schedule all follow from the list of files. A run therefore keeps the list
that it began with, and the rows of lost images become filling.
"""

import itertools
import json
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tpuready.records.units import counted
from tpuready.train.images import ImageFolder
from tpuready.train.images.folder import Inventory
from tpuready.train.images.index import images_with_system_folders
from tpuready.train.images.messages import FolderError, some, warn
from tpuready.train.training.checkpoints import Checkpoints
from tpuready.train.training.files import replacing

_FILE = "images.json"
_MOST_GUESSES = 256  # each takes a pass over the file names


class StoredImages(NamedTuple):
    """What a run's checkpoints say of its images."""

    folder: Path
    fingerprint: str | None
    inventory: Inventory | None


def record(checkpoints: Checkpoints, inventory: Inventory) -> None:
    """Keep the list of images beside the checkpoints."""
    if _recorded(checkpoints) != inventory:
        with replacing(checkpoints.folder / _FILE) as partial:
            partial.write_text(json.dumps(inventory._asdict()) + "\n")


def stored_images(checkpoints: Checkpoints) -> StoredImages | None:
    """Return what the run has stored, or None if it has no checkpoint."""
    settings = checkpoints.settings()
    return None if settings is None else StoredImages(checkpoints.folder, settings.get("data"), _recorded(checkpoints))


def as_begun(training: ImageFolder, validation: Any, stored: StoredImages | None) -> tuple[ImageFolder, Any]:
    """Return the training and validation data with the files that the run began with.

    Data with other settings is returned as it is, for the comparison of settings to refuse.
    """
    if stored is None:
        return training, validation
    current = training.inventory()
    unchanged = training.fingerprint() == stored.fingerprint
    if unchanged and stored.inventory in (None, current):
        return training, validation
    candidates: Iterable[Inventory]
    if stored.inventory is None:
        candidates = itertools.islice(_guesses(training), _MOST_GUESSES)
    elif change := _other_data(stored.inventory, current):
        if unchanged:
            return training, validation
        raise FolderError(
            f"{stored.folder} holds a run on other data ({change}); undo that change, or use another folder"
        )
    else:
        candidates = [stored.inventory]
    for earlier in candidates:
        restored = training.restored(earlier, allows_empty=False)
        if restored.fingerprint() == stored.fingerprint:
            if lost := sorted(set(earlier.filenames).difference(current.filenames)):
                warn(f"the run goes on without {counted(len(lost), 'image')} that it began with ({some(lost)})", 3)
            is_part = isinstance(validation, ImageFolder) and validation.inventory() == current
            return restored, validation.restored(earlier) if is_part else validation
    return training, validation


def _other_data(earlier: Inventory, current: Inventory) -> str | None:
    """Say how the images have changed, if that is more than the loss of a few."""
    known = {*earlier.filenames, *earlier.skipped}
    if added := [name for name in current.filenames if name not in known]:
        return f"{counted(len(added), 'image')} added: {some(added)}"
    present = {*current.filenames, *current.skipped}
    deleted = [name for name in earlier.filenames if name not in present]
    sizes = Counter(name.partition("/")[0] for name in earlier.filenames)
    if gone := [name for name in earlier.class_names if name not in current.class_names and sizes[name] > 1]:
        return f"the class {some(gone)} is gone"
    if len(deleted) > max(1, len(earlier.filenames) // 4):
        return f"{len(deleted):,} of {len(earlier.filenames):,} images are gone: {some(deleted)}"
    return None


def _guesses(folder: ImageFolder) -> Iterator[Inventory]:
    """Yield what a run that kept no list may have begun with; only its fingerprint can tell which is right."""
    current = folder.inventory()
    listed = {*current.filenames, *current.skipped}
    listings = [_in_order(listed, current.class_names)]
    try:
        everything = images_with_system_folders(folder.path)
    except FolderError:
        everything = []
    if extra := set(everything) - listed:
        classes = sorted({name.partition("/")[0] for name in listed | extra if "/" in name})
        listings.append(_in_order(listed | extra, classes if current.class_names else []))
    # Any of the images that are skipped today may have been skipped from the start: most likely none or nearly all.
    most = len(current.skipped)
    for count in sorted(range(most + 1), key=lambda count: min(count, most - count)):
        for skipped, listing in itertools.product(itertools.combinations(current.skipped, count), listings):
            used = [name for name in listing.filenames if name not in skipped]
            yield Inventory(listing.class_names, used, list(skipped))


def _in_order(names: set[str], classes: list[str]) -> Inventory:
    if not classes:
        return Inventory([], sorted(names), [])
    by_class: dict[str, list[str]] = {name: [] for name in classes}
    for name in sorted(names):
        by_class.get(name.partition("/")[0], []).append(name)
    return Inventory(classes, list(itertools.chain(*by_class.values())), [])


def _recorded(checkpoints: Checkpoints) -> Inventory | None:
    try:
        return Inventory(**json.loads((checkpoints.folder / _FILE).read_text()))
    except (OSError, ValueError, TypeError):
        return None
