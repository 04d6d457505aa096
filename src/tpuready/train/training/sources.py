"""Arrays, an ImageFolder, a PyDataset, tf.data or any iterable, as batches of one shape for this host."""

import hashlib
import itertools
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from tpuready.records.errors import UsageError
from tpuready.train.images import ImageFolder
from tpuready.train.images.arguments import whole
from tpuready.train.training.hardware import Hardware
from tpuready.train.training.rows import Rows, arrays_in, as_rows, fill, round_up, take, unpack

DEFAULT_BATCH_SIZE = 32
_HASHED_BYTES = 2**26  # of each array; more would delay every start, and may mean reading a whole memory map


@dataclass(frozen=True)
class Reading:
    """How to read data. With `shuffle`, an ImageFolder and tf.data still keep to their own setting."""

    hardware: Hardware
    batch_size: int | None = None
    shuffle: bool = False
    seed: int = 0


class Source(ABC):
    """Batches whose rows divide among the cores."""

    batch_size: int
    """The real rows of a full batch, on all hosts together."""
    length: int | None
    """The batches in one pass over the data, if known."""
    resumable = True
    """Whether a pass can start again from any batch."""
    endless = False

    def __init__(self, reading: Reading) -> None:
        self._reading = reading

    @abstractmethod
    def batches(self, number: int = 0, start: int = 0) -> Iterator[Rows]:
        """Yield pass `number` over the data, from batch `start`."""

    @abstractmethod
    def sample(self) -> Rows:
        """Return a batch with the shapes of all batches, using none up."""

    @abstractmethod
    def fingerprint(self) -> str:
        """Return a digest that differs for other data."""

    def epoch(self, number: int, start: int = 0, steps: int | None = None) -> Iterator[Rows]:
        """Yield an epoch from batch `start`: one pass, or the next `steps` batches of one pass after another."""
        if steps is None:
            return self.batches(number, start)
        assert self.length is not None
        first, offset = divmod(number * steps + start, self.length)
        passes = (self.batches(later, offset if later == first else 0) for later in itertools.count(first))
        return itertools.islice(itertools.chain.from_iterable(passes), steps - start)

    def _filled(self, rows: Rows) -> Rows:
        hardware = self._reading.hardware
        return fill(rows, round_up(self.batch_size, hardware.cores), hardware.host, hardware.hosts)


def is_arrays(x: Any) -> bool:
    """Say whether `x` is an array or a nest of them, not a dataset."""
    return isinstance(x, list | tuple | Mapping) or hasattr(x, "__array__")


def open_source(x: Any, y: Any, weight: Any, reading: Reading) -> Source:
    """Choose the source for what the user passed."""
    if reading.batch_size is not None:
        whole("batch_size", reading.batch_size, 1)
    if is_arrays(x):
        return _Arrays(as_rows(x, y, weight), reading)
    if not isinstance(x, Iterable) or isinstance(x, str | bytes):
        raise UsageError(f"the data must be arrays, an ImageFolder, a PyDataset or tf.data, not {type(x).__name__}")
    if y is not None or weight is not None:
        raise UsageError(f"a {type(x).__name__} brings its own targets and weights; pass no y or sample_weight")
    return _Folder(x, reading) if isinstance(x, ImageFolder) else _Stream(x, reading)


def as_read(folder: ImageFolder, reading: Reading) -> ImageFolder:
    """Return a folder with the batch size and order in which it is read, and with the rows of all hosts."""
    folder = folder.shard(0, 1)
    if reading.batch_size is not None:
        folder = folder.replace(batch_size=reading.batch_size)
    return folder if reading.shuffle else folder.replace(shuffle=False)


class _Arrays(Source):
    length: int

    def __init__(self, rows: Rows, reading: Reading) -> None:
        super().__init__(reading)
        if not len(rows.mask):
            raise UsageError("the data has no rows")
        self._rows = rows
        self.batch_size = reading.batch_size or DEFAULT_BATCH_SIZE
        self.length = -(-len(rows.mask) // self.batch_size)

    def batches(self, number: int = 0, start: int = 0) -> Iterator[Rows]:
        count = len(self._rows.mask)
        windows = (slice(first, first + self.batch_size) for first in range(0, count, self.batch_size)[start:])
        if not self._reading.shuffle:
            return (self._filled(take(self._rows, window)) for window in windows)
        order = np.random.default_rng([self._reading.seed, number]).permutation(count)
        return (self._filled(take(self._rows, order[window])) for window in windows)

    def sample(self) -> Rows:
        return self._filled(take(self._rows, slice(1)))

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for array in arrays_in(self._rows):
            digest.update(f"{array.shape}{array.dtype}".encode())
            digest.update(array[:: 1 + array.nbytes // _HASHED_BYTES].tobytes())
        return digest.hexdigest()


class _Folder(Source):
    def __init__(self, folder: ImageFolder, reading: Reading) -> None:
        super().__init__(reading)
        folder = as_read(folder, reading)
        self._folder = folder.shard(reading.hardware.host, reading.hardware.hosts)
        self.batch_size, self.length = folder.batch_size, len(folder)

    def batches(self, number: int = 0, start: int = 0) -> Iterator[Rows]:
        return (self._filled(unpack(batch)) for batch in self._folder.batches(number, start))

    def sample(self) -> Rows:
        images = next(self._folder.replace(batch_size=1, host=0, hosts=1).batches())
        return self._filled(unpack(images))

    def fingerprint(self) -> str:
        return self._folder.shard(0, 1).fingerprint()

    def _filled(self, rows: Rows) -> Rows:
        hardware = self._reading.hardware  # The folder has already taken this host's part.
        return fill(rows, round_up(self.batch_size, hardware.cores) // hardware.hosts)


class _Stream(Source):
    """Data that comes in batches of its own making, and cannot be entered in the middle."""

    resumable = False

    def __init__(self, data: Any, reading: Reading) -> None:
        super().__init__(reading)
        self._data = data
        self._indexed = hasattr(data, "on_epoch_end") and hasattr(data, "__getitem__")
        self.length, self.endless = _length(data)
        self._running: Iterator[Rows] | None = None
        if self._indexed:
            self._begun = None
            opening = [] if self.length == 0 else [unpack(data[0])]
        else:
            # Two batches, because in shuffled batches the short one may come first.
            rest = (rows for rows in map(unpack, data) if len(rows.mask))
            opening = list(itertools.islice(rest, 2))
            self._begun = itertools.chain(opening, rest)
        if not opening or not len(opening[0].mask):
            raise UsageError("the data has no rows")
        self._first = opening[0]
        self.batch_size = reading.batch_size or max(len(rows.mask) for rows in opening)

    def batches(self, number: int = 0, start: int = 0) -> Iterator[Rows]:
        begun, self._begun = self._begun, None
        batches = begun or map(unpack, self._by_index(number) if self._indexed else self._data)
        checked = (self._filled(self._checked(rows)) for rows in batches if len(rows.mask))
        if (first := next(checked, None)) is None:
            raise UsageError("the data ran out; a generator can be read only once, so make it endless or a dataset")
        return itertools.chain([first], checked)

    def epoch(self, number: int, start: int = 0, steps: int | None = None) -> Iterator[Rows]:
        if steps is None:
            return self.batches(number)
        if self._running is None:
            self._running = itertools.chain.from_iterable(map(self.batches, itertools.count(number)))
        return itertools.islice(self._running, steps)

    def sample(self) -> Rows:
        return self._filled(self._checked(self._first))

    def fingerprint(self) -> str:
        return hashlib.sha256(f"{self.length}{_row_shapes(self._first)}".encode()).hexdigest()

    def _checked(self, rows: Rows) -> Rows:
        if (count := len(rows.mask)) > self.batch_size:
            raise UsageError(f"a batch has {count} rows where {self.batch_size} fit; pass the largest as batch_size")
        if _row_shapes(rows) != _row_shapes(self._first):
            raise UsageError(
                f"the examples' shapes changed from {_row_shapes(self._first)} to {_row_shapes(rows)}; "
                "resize or pad all examples to one shape"
            )
        return rows

    def _by_index(self, number: int) -> Iterator[Any]:
        """Yield one pass over a PyDataset, with its hooks, its workers and shuffled batches, as Keras does."""
        data = self._data
        order: Iterable[int] = itertools.count() if self.length is None else range(self.length)
        if self.length is not None and self._reading.shuffle:
            order = np.random.default_rng([self._reading.seed, number]).permutation(self.length).tolist()
        if hasattr(data, "on_epoch_begin"):
            data.on_epoch_begin()
        if getattr(data, "workers", 1) <= 1:
            yield from map(data.__getitem__, order)
        else:
            with ThreadPoolExecutor(data.workers) as pool:
                started = (pool.submit(data.__getitem__, index) for index in order)
                waiting = deque(itertools.islice(started, max(1, data.max_queue_size)))
                while waiting:
                    waiting.extend(itertools.islice(started, 1))
                    yield waiting.popleft().result()
        data.on_epoch_end()


def _length(data: Any) -> tuple[int | None, bool]:
    """Return the number of batches, or None, and whether there is no end to them."""
    if hasattr(data, "cardinality"):
        count = int(data.cardinality())  # tf.data says -1 for endless and -2 for unknown.
        return (count if count >= 0 else None), count == -1
    if hasattr(data, "num_batches"):
        return data.num_batches, data.num_batches is None
    return (len(data) if hasattr(data, "__len__") else None), False


def _row_shapes(rows: Rows) -> list[tuple[int, ...]]:
    return [array.shape[1:] for array in arrays_in(rows[:3])]
