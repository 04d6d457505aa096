"""What the iterators over image files share."""

import os
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from tpuready.compat.iterator import Delivery, Iterator
from tpuready.compat.transforms import Transforms
from tpuready.train.images.arguments import height_and_width
from tpuready.train.images.cache import ImageCache
from tpuready.train.images.decode import Array, Decoder
from tpuready.train.images.loader import find_damaged


class FileIterator(Iterator):
    """Batches of image files, with the targets that `class_mode` asks for."""

    white_list_formats = ("png", "jpg", "jpeg", "bmp", "ppm", "tif", "tiff")
    class_mode: str | None
    class_indices: dict[str, int]
    classes: Any
    _targets: Any
    _sample_weight: Array | None = None

    def __init__(
        self,
        generator: Transforms,
        delivery: Delivery,
        target_size: Sequence[int],
        color_mode: str,
        interpolation: str,
        keep_aspect_ratio: bool,
    ) -> None:
        super().__init__(generator, delivery)
        self.target_size = height_and_width("target_size", target_size)
        self.color_mode, self.interpolation, self.keep_aspect_ratio = color_mode, interpolation, keep_aspect_ratio
        self._start_folder = os.getcwd()  # a later change of directory must not lose the files
        height, width, channels = self._decoder().shape
        first = self.data_format == "channels_first"
        self.image_shape = (channels, height, width) if first else (height, width, channels)

    @property
    def filepaths(self) -> list[str]:
        """The paths of the examples' files."""
        return self._filepaths

    @property
    def labels(self) -> Any:
        """The examples' classes, or their columns of targets."""
        return self._targets if self.class_mode in ("raw", "multi_output") else self.classes

    @property
    def sample_weight(self) -> Array | None:
        """The examples' weights, if they have any."""
        return self._sample_weight

    def _open(self, directory: str | os.PathLike[str], filenames: list[str]) -> Array:
        """Take on the files, and return the positions of those that are kept."""
        generator = self.image_data_generator
        paths = [os.path.join(directory, name) for name in filenames]
        self._start_cache(paths)
        damaged = find_damaged(self._cache, generator.threads) if generator.skip_damaged else {}
        kept = np.delete(np.arange(len(paths)), list(damaged))
        self.skipped = {filenames[index]: reason for index, reason in damaged.items()}
        self.filenames = [filenames[index] for index in kept]
        self._filepaths = [paths[index] for index in kept]
        self.samples = len(kept)
        if self.subset and not self.samples:
            message = f"the {self.subset} subset is empty, with validation_split={generator._validation_split}"
            warnings.warn(message, stacklevel=4)
        self._begin(len(kept), np.float32)
        return kept

    def _decoder(self) -> Decoder:
        size, limit = (self.target_size[0], self.target_size[1]), self.image_data_generator.max_pixels
        return Decoder(size, self.color_mode, self.interpolation, self.keep_aspect_ratio, limit)

    def _start_cache(self, paths: Sequence[str]) -> None:
        generator = self.image_data_generator
        absolute = [os.path.join(self._start_folder, path) for path in paths]
        self._cache = ImageCache(absolute, self._decoder(), generator.cache_bytes, generator.cache_dir)
        self._numbers = {path: number for number, path in enumerate(paths)}

    def _images_of(self, rows: Array) -> tuple[ImageCache, Array]:
        paths = [self._filepaths[row] for row in rows.tolist()]
        if not all(path in self._numbers for path in paths):
            self._start_cache(self._filepaths)
        self._cache = self._cache.with_decoder(self._decoder())
        return self._cache, np.array([self._numbers[path] for path in paths], np.intp)

    def _with_targets(self, images: Array, rows: Array) -> Any:
        targets: Any
        if self.class_mode is None:
            return images
        if self.class_mode == "input":
            targets = images.copy()
        elif self.class_mode == "raw":
            targets = self.labels[rows]
        elif self.class_mode == "multi_output":
            targets = tuple(output[rows] for output in self.labels)  # Keras 3 on TensorFlow refuses a list
        elif self.class_mode == "categorical":
            targets = np.zeros((len(rows), len(self.class_indices)), self.dtype)
            for row, example in enumerate(rows.tolist()):
                targets[row, self.classes[example]] = 1  # one class, or a list of them
        else:
            targets = np.array([self.classes[example] for example in rows.tolist()], self.dtype)
        return (images, targets) if self.sample_weight is None else (images, targets, self.sample_weight[rows])
