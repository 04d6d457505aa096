"""A folder of images as batches of one fixed shape."""

import copy
import hashlib
import itertools
import json
import os
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from tpuready.records.errors import UsageError
from tpuready.records.units import counted
from tpuready.report.layout import visible
from tpuready.train.images.arguments import height_and_width, number, one_of, whole
from tpuready.train.images.augment import Augment, augmenter
from tpuready.train.images.cache import ImageCache
from tpuready.train.images.decode import MAX_PIXELS, Array, Decoder
from tpuready.train.images.depth import Scale
from tpuready.train.images.digests import Digests
from tpuready.train.images.index import list_folder, require_distinct, require_targets, require_two_classes
from tpuready.train.images.loader import PREFETCH, PendingImages, Workers, find_damaged
from tpuready.train.images.messages import FolderError, ImageError, some
from tpuready.train.images.preview import save_contact_sheet
from tpuready.train.images.schedule import BatchIndices, Schedule
from tpuready.train.images.split import hold_out
from tpuready.train.images.tf_dataset import as_tf_dataset


class Batch(NamedTuple):
    """(rows, height, width, channels) images, (rows,) int32 labels or None, and a (rows,) mask, False on padding."""

    images: Array
    labels: Array | None
    mask: Array


@dataclass(frozen=True)
class _Output:
    """What is done to an image between the cache and its batch."""

    augment: Augment | None
    dtype: str

    def __post_init__(self) -> None:
        one_of("dtype", self.dtype, ("float32", "uint8"))
        if self.augment is not None and not isinstance(self.augment, Augment):
            raise UsageError(f"augment must be a tpuready.Augment or None, not {self.augment!r}")


class _Split(NamedTuple):
    """One call of `split`, and which of its two parts was taken."""

    fraction: float
    seed: int
    held_out: bool


class _Lost(NamedTuple):
    """Images that keep their place in the order although they cannot be read, and the one that fills their rows."""

    files: Array
    filler: int
    allows_empty: bool
    digests: dict[str, str]


class Inventory(NamedTuple):
    """What a folder holds, before any split or `labelled_as`, as plain JSON data. Format 1 has the first 3 fields."""

    class_names: list[str]
    filenames: list[str]
    """The images in use. Below a wrapper folder, a name starts with the wrapper and not with its class."""
    skipped: list[str]
    digests: dict[str, str] = {}  # noqa: RUF012
    """A digest of the contents of each image in use, or "" for a file that cannot be opened."""
    labels: list[int] = []  # noqa: RUF012
    """The class of each image in use, or nothing for a folder without classes."""
    copies: list[list[str]] | None = None
    """The groups of images that a split keeps on one side, or None for a folder that was not split."""


class ImageFolder:
    """A folder of class subfolders, or of unlabelled images, as batches of one fixed shape.

    `size` is a side or (height, width) in pixels, and `batch_size` counts the rows of all hosts together. Images are
    float32 in [0, 1], or uint8. The last batch is filled with repeated rows, which its mask marks False. `cache_bytes`
    is the memory for resized images (a quarter of what is free by default); the rest go to a file in `cache_dir`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        size: int | tuple[int, int] = 256,
        batch_size: int = 32,
        *,
        shuffle: bool = True,
        seed: int = 0,
        augment: Augment | None = None,
        color: str = "rgb",
        dtype: str = "float32",
        interpolation: str = "bilinear",
        crop: bool = False,
        white: float | None = None,
        classes: Sequence[str] | None = None,
        labelled: bool = True,
        host: int = 0,
        hosts: int = 1,
        skip_damaged: bool = False,
        max_pixels: int = MAX_PIXELS,
        cache_bytes: int | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        threads: int | None = None,
    ) -> None:
        self._schedule = Schedule(batch_size, bool(shuffle), seed, host, hosts)
        self._output = _Output(augment, dtype)
        self._threads = None if threads is None else whole("threads", threads, 1)
        decoder = Decoder(height_and_width("size", size), color, interpolation, bool(crop), max_pixels)
        self.path = Path(path).expanduser()
        self._names, labels, self._classes = list_folder(self.path, classes, labelled)
        self._labels = np.array(labels, np.int32) if self._classes else None
        self._numbered_as: list[str] | None = None
        root = str(self.path.absolute())  # a later change of directory must not lose the files
        paths = [os.path.join(root, name) for name in self._names]
        scale = Scale(paths, max_pixels, white)
        self._cache = ImageCache(paths, replace(decoder, scale=scale), cache_bytes, cache_dir)
        self._digests = Digests(self._threads)
        if not skip_damaged:
            require_targets(self.path, self._names, ImageError)
        damaged = find_damaged(self._cache, threads) if skip_damaged else {}
        self.skipped = {self._names[index]: reason for index, reason in damaged.items()}
        # Positions in the whole listing, which the parts of a split share along with the cache.
        self._members = np.delete(np.arange(len(self._names)), list(damaged))
        self._whole = self._members
        if classes is None and self._labels is not None:
            require_two_classes(self.path, self._classes_in_use())
        self._splits: tuple[_Split, ...] = ()
        self._copies: list[list[str]] | None = None
        self._lost: _Lost | None = None
        self._next_epoch = 0

    @property
    def class_names(self) -> list[str]:
        """The names that the labels count, from 0; none for a folder without classes."""
        return self._numbered_as or self._classes

    @property
    def count(self) -> int:
        """The number of examples, on all hosts together."""
        return len(self._members)

    @property
    def filenames(self) -> list[str]:
        """The examples' paths relative to the folder, in unshuffled order."""
        return [self._names[index] for index in self._members]

    @property
    def labels(self) -> Array | None:
        """The (count,) int32 labels in unshuffled order, or None when there are no classes."""
        return self._labels_of(self._members)

    @property
    def image_shape(self) -> tuple[int, int, int]:
        """The (height, width, channels) of every image."""
        return self._cache.shape

    @property
    def batch_size(self) -> int:
        """The rows of a batch on all hosts together."""
        return self._schedule.batch_size

    @property
    def host(self) -> int:
        """The number of the host whose rows these are, from 0."""
        return self._schedule.host

    @property
    def hosts(self) -> int:
        """The number of hosts that share each batch."""
        return self._schedule.hosts

    def __len__(self) -> int:
        return self._schedule.length(self.count)

    def __iter__(self) -> Iterator[Batch]:
        """Go through one epoch: the first at the first call, and the next at each call after it."""
        self._next_epoch += 1
        return self.batches(self._next_epoch - 1)

    def __repr__(self) -> str:
        classes = counted(len(self.class_names), "class", "classes") if self.class_names else "unlabelled"
        batches = f"{counted(len(self), 'batch', 'batches')} of {(self.batch_size // self.hosts, *self.image_shape)}"
        return f"<ImageFolder {visible(str(self.path))}: {counted(self.count, 'image')}, {classes}, {batches}>"

    def batches(self, epoch: int = 0, start: int = 0) -> Generator[Batch, None, None]:
        """Go through one epoch from batch `start` on; the batches depend only on the files, settings and `epoch`."""
        if whole("start", start) > len(self):
            raise UsageError(f"start is {start}, but an epoch has only {counted(len(self), 'batch', 'batches')}")
        return self._prefetch(self._schedule.rows(self.count, whole("epoch", epoch), start))

    def replace(self, **changes: Any) -> Self:
        """Return the same files with other settings, sharing the cache unless the images must be decoded anew."""
        other = copy.copy(self)
        other._next_epoch = 0
        if "size" in changes:
            changes["size"] = height_and_width("size", changes["size"])
        decoding = ("size", "color", "interpolation", "crop")
        settings = [field.name for part in (Schedule, _Output) for field in fields(part)]
        for name in changes:
            one_of("a setting to replace", name, [*settings, *decoding])

        def changed(part: Any) -> Any:
            return replace(part, **{name: value for name, value in changes.items() if hasattr(part, name)})

        other._schedule, other._output = changed(self._schedule), changed(self._output)
        other._cache = self._cache.with_decoder(changed(self._cache.decoder))
        return other

    def shard(self, host: int, hosts: int) -> Self:
        """Return one host's `batch_size / hosts` rows of every batch; in order, the hosts' rows make the whole."""
        return self.replace(host=host, hosts=hosts)

    def split(self, fraction: float, *, seed: int = 0) -> tuple[Self, Self]:
        """Return (training, validation), with `fraction` of each class held out, neither shuffled nor augmented."""
        if number("the validation fraction", fraction, 1) == 0:
            raise UsageError("the validation fraction must be above 0")
        training = self.replace()
        training._copies = self._find_copies() if self._copies is None else self._copies
        validation = training.replace(shuffle=False, augment=None)
        training._narrow(_Split(fraction, whole("seed", seed), held_out=False))
        validation._narrow(_Split(fraction, whole("seed", seed), held_out=True))
        return training, validation

    def labelled_as(self, class_names: Sequence[str]) -> Self:
        """Return the same images with labels that count `class_names`, such as those of the training set.

        A folder without classes stays without labels.
        """
        require_distinct("class_names", class_names)
        other = self.replace()
        if self._labels is not None:
            if unknown := [name for name in self._classes_in_use() if name not in class_names]:
                raise FolderError(
                    f"{self.path} has the class {some(unknown)}, which is not among {some(list(class_names))}; "
                    "rename its folder, or leave it out with classes=[...]"
                )
            other._numbered_as = list(class_names)
        return other

    def scaled_as(self, other: "ImageFolder") -> Self:
        """Return the same images, with those of more than 8 bits scaled as in `other`, such as the training set."""
        scaled = self.replace()
        scaled._cache = self._cache.with_decoder(replace(self._cache.decoder, scale=other._cache.decoder.scale))
        return scaled

    def inventory(self) -> Inventory:
        """Return the files that this folder, and the other parts of its split, are drawn from."""
        names, readable = [self._names[index] for index in self._whole], self._readable()
        found = self._digests.of([self._cache.paths[index] for index in readable])
        known = dict(zip((self._names[index] for index in readable), found, strict=True))
        earlier = {} if self._lost is None else self._lost.digests
        digests = {name: known.get(name) or earlier.get(name, "") for name in names}
        labels = [] if self._labels is None else self._labels[self._whole].tolist()
        return Inventory(self._classes, names, list(self.skipped), digests, labels, self._copies)

    def restored(self, earlier: Inventory, *, allows_empty: bool = True) -> Self:
        """Return the order and split of an earlier inventory; images that cannot be read are masked like filling.

        Unless `allows_empty`, a batch that has lost all its images counts another image in their place.
        """
        other = self.replace()
        other._names = list(dict.fromkeys([*self._names, *earlier.filenames]))
        other._classes, other.skipped = earlier.class_names, dict.fromkeys(earlier.skipped, "it was left out")
        positions = {name: index for index, name in enumerate(other._names)}
        other._members = other._whole = np.array([positions[name] for name in earlier.filenames], np.intp)
        other._labels = None
        if earlier.class_names:
            numbers = {name: number for number, name in enumerate(earlier.class_names)}
            other._labels = np.zeros(len(other._names), np.int32)
            by_folder = [numbers.get(name.partition("/")[0], 0) for name in earlier.filenames]
            other._labels[other._whole] = earlier.labels or by_folder
        if earlier.copies is not None:
            other._copies = earlier.copies
        elif not earlier.digests:  # a split of format 1 paid no heed to copies
            other._copies = []
        other._splits = ()
        for split in self._splits:
            other._narrow(split)
        readable = self._readable()
        left = np.intersect1d(other._members, readable)
        if not len(left):
            raise FolderError(f"{self.path} has none of {some(other.filenames)} left; put one of them back")
        other._lost = _Lost(np.setdiff1d(other._whole, readable), int(left[0]), allows_empty, earlier.digests)
        return other

    def fingerprint(self) -> str:
        """Return a digest of the file list and of every setting that affects batches, but not of the folder's place."""
        decoder = self._cache.decoder
        settings = [asdict(self._schedule), asdict(self._output), decoder.shape, decoder.interpolation, decoder.crop]
        if decoder.scale is not None and decoder.scale.given is not None:
            settings.append(decoder.scale.given)
        return hashlib.sha256(json.dumps([settings, self.class_names, self.filenames]).encode()).hexdigest()

    def to_tf_dataset(self, epoch: int = 0, *, last_batch: str = "short") -> Any:
        """Return a `tf.data.Dataset` of (images, labels, mask), whose every pass is a new epoch.

        The last batch is "short", so that Keras counts each image once. "drop" and "pad" give batches of one shape.
        """
        return as_tf_dataset(self, self._output.dtype, epoch, last_batch)

    def preview(self, path: str | os.PathLike[str], count: int = 32) -> Path:
        """Save a contact sheet of the first `count` images of the first epoch, as a model would get them."""
        count = min(whole("count", count, 1), self.count)
        whole_batches = self.replace(dtype="uint8", host=0, hosts=1)
        batches = list(itertools.islice(whole_batches._schedule.rows(self.count, 0, 0), self._schedule.length(count)))
        images = [image for batch in whole_batches._prefetch(iter(batches)) for image in batch.images]
        files = np.concatenate([self._members[rows.examples] for rows in batches])
        labels = self._labels_of(files)
        captions = [self._names[file] for file in files] if labels is None else [self.class_names[n] for n in labels]
        return save_contact_sheet(path, images[:count], captions[:count])

    def _classes_in_use(self) -> list[str]:
        return [] if self._labels is None else [self._classes[n] for n in np.unique(self._labels[self._members])]

    def _labels_of(self, files: Array) -> Array | None:
        if self._labels is None or self._numbered_as is None:
            return None if self._labels is None else self._labels[files]
        numbers = {name: number for number, name in enumerate(self._numbered_as)}
        return np.array([numbers[self._classes[label]] for label in self._labels[files]], np.int32)

    def _readable(self) -> Array:
        return self._whole if self._lost is None else np.setdiff1d(self._whole, self._lost.files)

    def _find_copies(self) -> list[list[str]]:
        from tpuready.train.images.copies import find_copies  # SciPy is slow to load

        files = self._readable()
        paths = [self._cache.paths[index] for index in files]
        labels = np.zeros(len(files), np.int32) if self._labels is None else self._labels[files]
        groups = find_copies(paths, self._digests.of(paths), labels, self._cache.decoder, self._threads)
        return [[self._names[index] for index in files[group]] for group in groups]

    def _narrow(self, split: _Split) -> None:
        labels = np.zeros(self.count, np.int32) if self._labels is None else self._labels[self._members]
        held = hold_out(self.filenames, labels, split.fraction, split.seed, self._copies or ())
        self._members = self._members[held == split.held_out]
        self._splits += (split,)

    def _in_listing(self, rows: BatchIndices) -> BatchIndices:
        """Number a batch's examples by their position in the whole listing, with filling in place of lost ones."""
        files = self._members[rows.examples]
        if self._lost is None:
            return rows._replace(examples=files)
        lost = np.isin(files, self._lost.files)
        mask = rows.mask & ~lost
        if not mask.any() and not self._lost.allows_empty:
            mask = rows.mask
        return BatchIndices(np.where(lost, self._lost.filler, files), mask, rows.draws)

    def _prefetch(self, batches: Iterator[BatchIndices]) -> Generator[Batch, None, None]:
        workers = Workers(self._threads)
        started = ((rows, self._start(workers, rows)) for rows in map(self._in_listing, batches))
        try:
            waiting = deque(itertools.islice(started, PREFETCH))
            while waiting:
                waiting.extend(itertools.islice(started, 1))
                rows, images = waiting.popleft()
                yield Batch(images.result(), self._labels_of(rows.examples), rows.mask)
        finally:
            # No waiting: the garbage collector may close an abandoned epoch on one of these very threads.
            workers.shutdown(wait=False, cancel_futures=True)

    def _start(self, workers: Workers, rows: BatchIndices) -> PendingImages:
        augment, dtype = self._output.augment, self._output.dtype
        change = None if augment is None else augmenter(augment, rows.draws, self.image_shape)

        def paint(row: int, image: Array, out: Array) -> None:
            if change is not None:
                image = change(row, image)
            if dtype == "uint8":
                out[...] = image
            else:
                np.divide(image, np.float32(255), out=out)

        return PendingImages(workers, self._cache, rows.examples, paint, dtype)
