"""Keras 2's ImageDataGenerator, on the engine of `ImageFolder`."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from numbers import Real
from typing import Any

import numpy as np

from tpuready.compat.arrays import NumpyArrayIterator, as_images
from tpuready.compat.dataframe import DataFrameIterator
from tpuready.compat.directory import DirectoryIterator
from tpuready.compat.frameworks import keras_setting
from tpuready.compat.iterator import LAST_BATCHES, Delivery
from tpuready.compat.transforms import UNCHANGED, draw, transformer
from tpuready.records.errors import UsageError
from tpuready.train.images.arguments import number, one_of
from tpuready.train.images.decode import MAX_PIXELS, Array

Folder = str | os.PathLike[str]

_EPSILON = 1e-6
_IMPLIED = (
    ("zca_whitening", "featurewise_center", True),
    ("zca_whitening", "featurewise_std_normalization", False),
    ("featurewise_std_normalization", "featurewise_center", True),
    ("samplewise_std_normalization", "samplewise_center", True),
)


@dataclass(eq=False, repr=False)
class ImageDataGenerator:
    """A drop-in for `tf.keras.preprocessing.image.ImageDataGenerator` that needs no TensorFlow.

    `last_batch` is "short" as in the original, or "fill" or "drop" for batches of one shape; those two suit training,
    but not stock `evaluate` or `predict`. It can also be given to each `flow` method. The arguments after it are those
    of `tpuready.ImageFolder`.
    """

    featurewise_center: bool = False
    samplewise_center: bool = False
    featurewise_std_normalization: bool = False
    samplewise_std_normalization: bool = False
    zca_whitening: bool = False
    zca_epsilon: float = 1e-6
    rotation_range: float = 0
    width_shift_range: float | Sequence[float] = 0.0
    height_shift_range: float | Sequence[float] = 0.0
    brightness_range: Sequence[float] | None = None
    shear_range: float = 0.0
    zoom_range: Any = 0.0
    channel_shift_range: float = 0.0
    fill_mode: str = "nearest"
    cval: float = 0.0
    horizontal_flip: bool = False
    vertical_flip: bool = False
    rescale: float | None = None
    preprocessing_function: Callable[[Array], Any] | None = None
    data_format: str | None = None
    validation_split: float = 0.0
    interpolation_order: int = 1
    dtype: Any = None
    _: KW_ONLY
    last_batch: str = "short"
    skip_damaged: bool = False
    max_pixels: int = MAX_PIXELS
    cache_bytes: int | None = None
    cache_dir: Folder | None = None
    threads: int | None = None

    def __post_init__(self) -> None:
        self.data_format = self.data_format or keras_setting("image_data_format", "channels_last")
        self.dtype = keras_setting("floatx", "float32") if self.dtype is None else self.dtype
        one_of("data_format", self.data_format, ("channels_last", "channels_first"))
        one_of("interpolation_order", self.interpolation_order, range(6))
        one_of("last_batch", self.last_batch, LAST_BATCHES)
        number("validation_split", self.validation_split or 0, 1)
        self._validation_split = self.validation_split  # the name under which programs read and set it
        first = self.data_format == "channels_first"
        self.row_axis, self.col_axis, self.channel_axis = (2, 3, 1) if first else (1, 2, 3)
        zoom = self.zoom_range
        self.zoom_range = [1 - float(zoom), 1 + float(zoom)] if isinstance(zoom, Real) else _pair("zoom_range", zoom)
        if self.brightness_range is not None:
            _pair("brightness_range", self.brightness_range)
        for cause, name, value in _IMPLIED:
            if getattr(self, cause) and bool(getattr(self, name)) != value:
                setattr(self, name, value)
                warnings.warn(f"{cause} overrides {name}, which is now {value}", stacklevel=3)
        self.mean: Array | None = None
        self.std: Array | None = None
        self.zca_whitening_matrix: Array | None = None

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

    def fit(self, x: Any, augment: bool = False, rounds: int = 1, seed: int | None = None) -> None:
        """Learn the mean, deviation and whitening matrix that the featurewise options need from a rank-4 array."""
        images = as_images(x, self.data_format, self.dtype).copy()
        if seed is not None:
            np.random.seed(seed)
        if self.rescale:
            images *= self.rescale
        if augment:
            images = np.array([self.random_transform(image) for _ in range(rounds) for image in images], self.dtype)
        axes = 0, self.row_axis, self.col_axis
        if self.featurewise_center:
            self.mean = images.mean(axes, keepdims=True)[0]
            images -= self.mean
        if self.featurewise_std_normalization:
            self.std = images.std(axes, keepdims=True)[0]
            images /= self.std + _EPSILON
        if self.zca_whitening:
            directions, spreads, _ = np.linalg.svd(images.reshape(len(images), -1).T, full_matrices=False)
            gains = np.sqrt(len(images)) / (spreads + self.zca_epsilon)
            self.zca_whitening_matrix = (directions * gains) @ directions.T

    def standardize(self, x: Array) -> Array:
        """Preprocess, rescale and normalise an image or a batch, in place where possible."""
        if self.preprocessing_function:
            x = self.preprocessing_function(x)
        if self.rescale:
            x *= self.rescale
        if self.samplewise_center:
            x -= np.mean(x)
        if self.samplewise_std_normalization:
            x /= np.std(x) + _EPSILON
        if (mean := self._fitted("featurewise_center", self.mean)) is not None:
            x -= mean
        if (std := self._fitted("featurewise_std_normalization", self.std)) is not None:
            x /= std + _EPSILON
        if (whitening := self._fitted("zca_whitening", self.zca_whitening_matrix)) is not None:
            x = (x.reshape(-1, len(whitening)) @ whitening).reshape(x.shape)
        return x

    def get_random_transform(self, img_shape: Sequence[int], seed: int | None = None) -> dict[str, Any]:
        """Draw the parameters for `apply_transform` from NumPy's global random state."""
        if seed is not None:
            np.random.seed(seed)
        drawn = draw(self, img_shape[self.row_axis - 1 :], 1, np.random)
        return UNCHANGED | {name: values.item() for name, values in drawn.items()}

    def apply_transform(self, x: Array, transform_parameters: Mapping[str, Any]) -> Array:
        """Transform one rank-3 image; `theta` and `shear` are degrees, and `tx` and `ty` pixels across and down."""
        if np.ndim(x) != 3:
            raise UsageError(f"an image must have rank 3, but this one has shape {np.shape(x)}")
        image = np.moveaxis(x, self.channel_axis - 1, 2)
        values = {name: np.array([value]) for name, value in transform_parameters.items() if value is not None}
        image = transformer(self, image.shape, 1, values)(0, image)
        return np.moveaxis(image, 2, self.channel_axis - 1)

    def random_transform(self, x: Array, seed: int | None = None) -> Array:
        """Apply a random transform to one rank-3 image."""
        return self.apply_transform(x, self.get_random_transform(x.shape, seed))

    def _fitted(self, option: str, statistic: Array | None) -> Array | None:
        if not getattr(self, option):
            return None
        if statistic is None:
            warnings.warn(f"{option} has no effect until .fit(images) is called", stacklevel=3)
        return statistic

    def _overrides(self, *methods: str) -> bool:
        """Tell whether a subclass, or an assignment, has replaced any of these methods."""
        return any(getattr(getattr(self, m), "__func__", None) is not getattr(ImageDataGenerator, m) for m in methods)

    def _runs_user_code(self) -> bool:
        hooks = "get_random_transform", "apply_transform", "standardize"
        return bool(self.preprocessing_function) or self._overrides(*hooks)

    def _only_rescales(self) -> bool:
        normalises = any(getattr(self, name) for options in _IMPLIED for name in options[:2])
        return not normalises and not self._runs_user_code()

    def _settings(self) -> list[Any]:
        """Return everything that a prefetched batch depends on."""
        values = [getattr(self, field.name) for field in fields(ImageDataGenerator)]
        return [self._runs_user_code(), *(value for value in values if not callable(value))]


def _pair(name: str, value: Any) -> list[float]:
    if np.shape(value) != (2,) or not all(isinstance(limit, Real) for limit in value):
        raise UsageError(f"{name} must be two numbers, (low, high), not {value!r}")
    return list(value)
