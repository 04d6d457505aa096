"""Giving a class the same number, and an image the same scale, in all data that a trainer is given."""

from collections.abc import Mapping
from typing import Any
from weakref import WeakKeyDictionary

from tpuready.records.errors import UsageError
from tpuready.train.images import ImageFolder
from tpuready.train.images.messages import some
from tpuready.train.training.engine import Engine
from tpuready.train.training.reading import Source


class Classes:
    """What the latest training data that named its classes said of them."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._names: list[str] = []
        self._folder: ImageFolder | None = None
        self._source: Source | None = None
        self._scaled: WeakKeyDictionary[ImageFolder, ImageFolder] = WeakKeyDictionary()

    def for_training(self, data: Any) -> Any:
        """Return the data with the earlier numbers if it has no new class; otherwise it starts a numbering."""
        if isinstance(data, ImageFolder) and data.class_names and set(data.class_names) <= set(self._names):
            return data.labelled_as(self._names)
        return data

    def learn(self, data: Any, source: Source) -> None:
        """Note the training data."""
        if names := _names_of(data):
            self._names, self._source = names, source
        if isinstance(data, ImageFolder) and (self._folder is None or self._folder.path != data.path):
            self._folder, self._scaled = data, WeakKeyDictionary()

    def for_validation(self, data: Any) -> Any:
        """Return the data with the labels of the training data, or refuse."""
        data, names = self.scaled(data), _names_of(data)
        if not names or names == self._names[: len(names)] or not self._names or not self._are_used():
            return data
        if isinstance(data, ImageFolder):
            return data.labelled_as(self._names)
        raise UsageError(
            f"the data numbers its classes as {some(names)}, but the training data as {some(self._names)}; "
            "give it the training data's class names"
        )

    def scaled(self, data: Any) -> Any:
        """Return the data with deep images scaled as in training."""
        if not isinstance(data, ImageFolder) or self._folder is None:
            return data
        if data not in self._scaled:  # It has a cache of its own, which the next call should find filled.
            self._scaled[data] = data.scaled_as(self._folder)
        return self._scaled[data]

    def _are_used(self) -> bool:
        """Say whether the objective needs labels, which that of an autoencoder does not."""
        assert self._source is not None
        rows = self._source.sample()
        try:
            self._engine.padding.outline("test", rows._replace(y=None), len(rows.mask))
        except Exception:
            return True
        return bool(self._engine.computation.metrics.objects)


def _names_of(data: Any) -> list[str]:
    """Read the names from an ImageFolder, from `image_dataset_from_directory`, or from an ImageDataGenerator's flow."""
    numbers = getattr(data, "class_indices", None)
    if isinstance(numbers, Mapping):
        return [str(name) for name in sorted(numbers, key=numbers.__getitem__)]
    names = getattr(data, "class_names", None)
    return list(map(str, names)) if isinstance(names, list | tuple) else []
