"""A builder that makes up a known set's examples, with the real set's length and static shapes."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from tpuready.rehearsal.data import contents
from tpuready.rehearsal.data.tfds import splits
from tpuready.rehearsal.data.tfds.catalogue import ADVICE, BBoxFeature, Image, Known, Partial, Tensor
from tpuready.rehearsal.failures import Unavailable

_VARIANTS = 16
_SIDE = 320
_MOST_BOXES = 3
_MOST_BYTES = 2**30


@dataclass(frozen=True)
class SplitInfo(Partial):
    name: str
    num_examples: int
    num_shards: int = 1


class _Splits(dict[str, SplitInfo]):
    def __missing__(self, split: str) -> SplitInfo:
        return SplitInfo(split, splits.count(str(split), {name: info.num_examples for name, info in self.items()}))

    @property
    def total_num_examples(self) -> int:
        return sum(info.num_examples for info in self.values())


class _Features(dict[str, Any], Partial):
    def __init__(self, features: Mapping[str, Any]) -> None:
        super().__init__({key: _Features(each) if isinstance(each, dict) else each for key, each in features.items()})

    @property
    def shape(self) -> dict[str, Any]:
        return {key: feature.shape for key, feature in self.items()}


class DatasetInfo(Partial):
    def __init__(self, name: str, known: Known) -> None:
        self.name = self.full_name = name
        self.description = self.citation = self.homepage = ""
        self.features = _Features(known.features)
        self.splits = _Splits({split: SplitInfo(split, size) for split, size in known.splits.items()})
        self.supervised_keys = known.supervised_keys


class DatasetBuilder(Partial):
    def __init__(self, name: str, known: Known) -> None:
        self.name, self.info, self._known = name, DatasetInfo(name, known), known

    def download_and_prepare(self, **options: Any) -> None:
        return None

    def as_dataset(self, split: Any = None, **options: Any) -> Any:
        """Return a data set for each split in a nest of them."""
        chosen = {name: name for name in self._known.splits} if split is None else split
        return tf.nest.map_structure(functools.partial(self._dataset, **options), chosen)

    def _dataset(
        self,
        split: Any,
        *,
        batch_size: int | None = None,
        as_supervised: bool = False,
        decoders: Mapping[str, Any] | None = None,
        **others: Any,
    ) -> Any:
        if any(type(decoder).__name__ != "SkipDecoding" for decoder in (decoders or {}).values()):
            raise Unavailable(f"the made-up {self.name} has no decoders but SkipDecoding; {ADVICE}")
        known, count = self._known, splits.count(str(split), self._known.splits)
        pools = {
            key: tf.nest.map_structure(functools.partial(_pool, encoded=key in (decoders or ())), feature)
            for key, feature in known.features.items()
        }

        def example(number: Any) -> Any:
            made = tf.nest.map_structure(functools.partial(_pick, number=number), pools, known.features)
            for start, stop in _unlabelled(known, str(split)):
                made["label"] = tf.where((start <= number) & (number < stop), np.int64(-1), made["label"])
            return tuple(made[key] for key in known.supervised_keys) if as_supervised else made

        dataset = tf.data.Dataset.range(count).map(example)
        if batch_size != -1:
            return dataset.padded_batch(batch_size) if batch_size else dataset
        example_bytes = sum(pool[0].numpy().nbytes for pool in tf.nest.flatten(pools) if pool.dtype != tf.string)
        if count * example_bytes > _MOST_BYTES:
            raise Unavailable(f"all of {self.name} in one batch is too large to make up; {ADVICE}")
        return next(iter(dataset.padded_batch(count)))


def _unlabelled(known: Known, split: str) -> list[tuple[int, int]]:
    """Return the ranges of a split's examples that have no label."""
    ranges, start = [], 0
    for name, size in splits.parts(split, known.splits):
        if name == known.unlabelled:
            ranges.append((start, start + size))
        start += size
    return ranges


def _pool(feature: Tensor, encoded: bool) -> Any:
    """Return the few values that a feature takes in turn."""
    shape = [size or _SIDE for size in feature.shape]
    if feature.dtype == "string":
        return tf.constant(contents.sentences(_VARIANTS * 16))
    if not shape:
        return tf.range(feature.lowest, feature.highest + 1, dtype=feature.dtype)
    if isinstance(feature, BBoxFeature):
        corners = np.random.default_rng(0).uniform(0, 1, (_VARIANTS, *shape[:-1], 2, 2))
        return tf.constant(np.sort(corners, axis=-2).reshape(_VARIANTS, *shape), feature.dtype)
    if not isinstance(feature, Image):
        values = np.random.default_rng(0).uniform(feature.lowest, feature.highest, (_VARIANTS, *shape))
        return tf.constant(values.astype(feature.dtype))
    height, width, channels = shape
    if encoded:
        return tf.constant([contents.picture(height, width, channels, variant) for variant in range(_VARIANTS)])
    pixels = np.stack([contents.pixels(height, width, channels, variant) for variant in range(_VARIANTS)])
    return tf.constant((pixels.astype(int) % (feature.highest - feature.lowest + 1) + feature.lowest).astype(np.uint8))


def _pick(pool: Any, feature: Tensor, number: Any) -> Any:
    value = pool[number % pool.shape[0]]
    if None in feature.shape and isinstance(feature, BBoxFeature):
        return value[: 1 + number % _MOST_BOXES]
    if None in feature.shape and pool.dtype != tf.string:  # photos differ in size, and a pipeline must allow for that
        return value[: _SIDE - number % 2 * 16, : _SIDE - number % 3 * 16]
    return value
