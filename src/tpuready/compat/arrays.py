"""`flow`: batches from arrays in memory."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tpuready.compat.iterator import Iterator
from tpuready.compat.transforms import as_images
from tpuready.records.errors import UsageError
from tpuready.train.images.decode import Array


@dataclass(frozen=True, eq=False)
class _ArraySource:
    """An (n, height, width, channels) array as a source for the loader."""

    images: Array
    dtype: Any

    @property
    def shape(self) -> tuple[int, ...]:
        return self.images.shape[1:]

    def prepare(self) -> None:
        """An array needs no care after a fork."""

    def read(self, index: int) -> tuple[Array, int]:
        return np.asarray(self.images[index], self.dtype), 0

    def is_current(self, index: int, stamp: int | None) -> bool:
        return True


class NumpyArrayIterator(Iterator):
    """Batches from an array of images, with any further inputs, labels and weights."""

    _looks_ahead = 0  # nothing tells that an array was changed in place

    def _load(self, x: Any, y: Any, sample_weight: Any, ignore_class_split: bool) -> Self:
        others = []
        if isinstance(x, tuple | list) and len(x) == 2 and np.ndim(x[0]) == 4:
            x, others = x[0], list(x[1]) if isinstance(x[1], list) else [x[1]]
        for name, array in (("y", y), ("sample_weight", sample_weight), *(("another input", o) for o in others)):
            if array is not None and len(array) != len(x):
                raise UsageError(f"x has {len(x)} images, but {name} has {len(array)} rows")
        if self.subset and y is not None and not ignore_class_split:
            held, rest = np.split(np.asarray(y), [int(len(x) * (self.image_data_generator._validation_split or 0))])
            if not np.array_equal(np.unique(held), np.unique(rest)):
                raise UsageError(
                    "the training and validation subsets hold different classes, since validation takes the first "
                    "rows; shuffle the arrays, or pass ignore_class_split=True"
                )
        part = self._subset_of(len(x))
        self.x = as_images(x[part], self.data_format, self.dtype)
        self.x_misc = [np.asarray(other)[part] for other in others]
        self.y = None if y is None else np.asarray(y)[part]
        self.sample_weight = None if sample_weight is None else np.asarray(sample_weight)[part]
        if self.sample_weight is not None and not np.isfinite(self.sample_weight.astype(float)).all():
            raise UsageError("sample_weight holds an empty value, NaN or infinity, but weights must be finite numbers")
        self._begin(len(self.x), self.dtype)
        return self

    def _images_of(self, rows: Array) -> tuple[_ArraySource, Array]:
        images = np.asarray(self.x)
        if self.data_format == "channels_first":
            images = images.transpose(0, 2, 3, 1)
        return _ArraySource(images, self.dtype), rows

    def _with_targets(self, images: Array, rows: Array) -> Any:
        # A tuple, since Keras 3 on TensorFlow refuses a list.
        inputs = (images, *(other[rows] for other in self.x_misc)) if self.x_misc else images
        if self.y is None:
            return inputs
        return inputs, *(array[rows] for array in (self.y, self.sample_weight) if array is not None)
