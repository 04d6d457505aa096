"""What the iterators over image files share."""

import os
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tpuready.compat.iterator import Delivery, Iterator
from tpuready.train.images.arguments import height_and_width
from tpuready.train.images.cache import ImageCache
from tpuready.train.images.decode import Array, Decoder
from tpuready.train.images.loader import find_damaged

if TYPE_CHECKING:
    from tpuready.compat.generator import ImageDataGenerator


class FileIterator(Iterator):
    """Batches of image files, with the targets that `class_mode` asks for."""

    white_list_formats = ("png", "jpg", "jpeg", "bmp", "ppm", "tif", "tiff")
    class_mode: str | None
    class_indices: dict[str, int]
    classes: Any
    labels: Any
    sample_weight: Array | None = None

    def __init__(
        self,
        generator: "ImageDataGenerator",
        delivery: Delivery,
        target_size: Sequence[int],
        color_mode: str,
        interpolation: str,
        keep_aspect_ratio: bool,
    ) -> None:
        super().__init__(generator, delivery)
        self.target_size = height_and_width("target_size", target_size)
        self.color_mode, self.interpolation, self.keep_aspect_ratio = color_mode, interpolation, keep_aspect_ratio
        self._decoder = Decoder(
            self.target_size, color_mode, interpolation, keep_aspect_ratio, generator.max_pixels, like_keras=True
        )
        height, width, channels = self._decoder.shape
        first = self.data_format == "channels_first"
        self.image_shape = (channels, height, width) if first else (height, width, channels)

    def _open(self, directory: str | os.PathLike[str], filenames: list[str]) -> Array:
        """Take on the files, and return the positions of those that are kept."""
        generator = self.image_data_generator
        root = os.path.join(os.getcwd(), directory)  # a later change of directory must not lose the files
        paths = [os.path.join(root, name) for name in filenames]
        cache = ImageCache(paths, self._decoder, generator.cache_bytes, generator.cache_dir)
        damaged = find_damaged(cache, generator.threads) if generator.skip_damaged else {}
        kept = np.delete(np.arange(len(paths)), list(damaged))
        self.skipped = {filenames[index]: reason for index, reason in damaged.items()}
        self.filenames = [filenames[index] for index in kept]
        self.filepaths = [os.path.join(directory, name) for name in self.filenames]
        self.samples = len(kept)
        if self.subset and not self.samples:
            message = f"the {self.subset} subset is empty, with validation_split={generator._validation_split}"
            warnings.warn(message, stacklevel=4)
        self._read_from(cache, kept, np.float32)
        return kept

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
