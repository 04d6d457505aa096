"""Keras 2's ImageDataGenerator, on the engine of `ImageFolder`."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tpuready.compat.arrays import NumpyArrayIterator
from tpuready.compat.dataframe import DataFrameIterator
from tpuready.compat.directory import DirectoryIterator
from tpuready.compat.iterator import Delivery
from tpuready.compat.transforms import Folder, Transforms


@dataclass(eq=False, repr=False)
class ImageDataGenerator(Transforms):
    """A drop-in for `tf.keras.preprocessing.image.ImageDataGenerator` that needs no TensorFlow.

    `last_batch` is "short" as in the original, or "fill" or "drop" for batches of one shape; those two suit training,
    but not stock `evaluate` or `predict`. It can also be given to each `flow` method. The arguments after it are those
    of `tpuready.ImageFolder`.
    """

    def flow(
        self,
        x: Any,
        y: Any = None,
        batch_size: int = 32,
        shuffle: bool = True,
        sample_weight: Any = None,
        seed: int | None = None,
        save_to_dir: Folder | None = None,
        save_prefix: str = "",
        save_format: str = "png",
        ignore_class_split: bool = False,
        subset: str | None = None,
        *,
        last_batch: str | None = None,
    ) -> NumpyArrayIterator:
        """Return batches from a rank-4 array of images, or from (images, further inputs)."""
        delivery = Delivery(batch_size, shuffle, seed, save_to_dir, save_prefix, save_format, subset, last_batch)
        return NumpyArrayIterator(self, delivery)._load(x, y, sample_weight, ignore_class_split)

    def flow_from_directory(
        self,
        directory: Folder,
        target_size: Sequence[int] = (256, 256),
        color_mode: str = "rgb",
        classes: Sequence[str] | None = None,
        class_mode: str | None = "categorical",
        batch_size: int = 32,
        shuffle: bool = True,
        seed: int | None = None,
        save_to_dir: Folder | None = None,
        save_prefix: str = "",
        save_format: str = "png",
        follow_links: bool = False,
        subset: str | None = None,
        interpolation: str = "nearest",
        keep_aspect_ratio: bool = False,
        *,
        last_batch: str | None = None,
    ) -> DirectoryIterator:
        """Return batches from a folder with a subfolder for each class; `target_size` is (height, width)."""
        delivery = Delivery(batch_size, shuffle, seed, save_to_dir, save_prefix, save_format, subset, last_batch)
        batches = DirectoryIterator(self, delivery, target_size, color_mode, interpolation, keep_aspect_ratio)
        return batches._load(directory, classes, class_mode, follow_links)

    def flow_from_dataframe(
        self,
        dataframe: Any,
        directory: Folder | None = None,
        x_col: Any = "filename",
        y_col: Any = "class",
        weight_col: Any = None,
        target_size: Sequence[int] = (256, 256),
        color_mode: str = "rgb",
        classes: Sequence[str] | None = None,
        class_mode: str | None = "categorical",
        batch_size: int = 32,
        shuffle: bool = True,
        seed: int | None = None,
        save_to_dir: Folder | None = None,
        save_prefix: str = "",
        save_format: str = "png",
        subset: str | None = None,
        interpolation: str = "nearest",
        validate_filenames: bool = True,
        *,
        last_batch: str | None = None,
        **ignored: Any,
    ) -> DataFrameIterator:
        """Return batches from a pandas table with file names in `x_col` and targets in `y_col`."""
        if ignored:  # the original swallows any keyword, so programs carry old and misspelt ones
            warnings.warn(f"flow_from_dataframe ignores {', '.join(ignored)}", stacklevel=2)
        delivery = Delivery(batch_size, shuffle, seed, save_to_dir, save_prefix, save_format, subset, last_batch)
        batches = DataFrameIterator(self, delivery, target_size, color_mode, interpolation, keep_aspect_ratio=False)
        mode = "raw" if class_mode == "other" else class_mode
        return batches._load(dataframe, directory, (x_col, y_col, weight_col), classes, mode, validate_filenames)
