"""Recognising a stream again, and finding one's place in it, without a framework."""

import itertools
import json

import numpy as np
import pytest

from tpuready.train.training.differences import Comparison
from tpuready.train.training.hardware import Hardware
from tpuready.train.training.reading import Reading
from tpuready.train.training.sources import open_source

X = np.random.default_rng(0).normal(size=(6000, 2)).astype("float32")
Y = np.random.default_rng(1).integers(0, 3, 6000)


class Dataset:
    """As tf.data is: every pass is shuffled and augmented anew."""

    def __init__(self, rows, seed=0, shuffle=False, noise=0.0, flip=False, drop=False, y=Y):
        self.x, self.y, self.random = X[rows], y[rows], np.random.default_rng(seed)
        self.shuffle, self.noise, self.flip, self.drop = shuffle, noise, flip, drop

    def __iter__(self):
        order = self.random.permutation(len(self.x)) if self.shuffle else np.arange(len(self.x))
        for start in range(0, len(order) - 15 * self.drop, 16):
            rows = order[start : start + 16]
            signs = self.random.choice([1, -1] if self.flip else [1], (len(rows), 1))
            yield self.x[rows] * signs + self.noise * self.random.random(), self.y[rows]


class Indexed:
    """As a PyDataset is, which shuffles itself between epochs."""

    def __init__(self, rows, seed=0):
        self.order, self.random = np.arange(len(X))[rows], np.random.default_rng(seed)
        self.on_epoch_end()

    def __len__(self):
        return -(-len(self.order) // 16)

    def __iter__(self):
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index):
        rows = self.order[16 * index : 16 * index + 16]
        return X[rows], Y[rows]

    def on_epoch_end(self):
        self.order = self.random.permutation(self.order)


def endless(rows, **options):
    return itertools.chain.from_iterable(itertools.repeat(Dataset(rows, **options)))


def opened(data):
    source = open_source(data, None, None, Reading(Hardware("cpu", "jax", 1), shuffle=True))
    source.begin_identity()
    return source


def stored(data, steps=None):
    source = opened(data)
    list(source.epoch(0, 0, steps))
    return json.loads(json.dumps(source.identity()))


def compared(saved, data):
    source, comparison = opened(data), Comparison()
    source.compare(saved, "data", comparison)
    return source, comparison


def fold(number, count=100):
    return np.delete(np.arange(count), slice(number * count // 5, (number + 1) * count // 5))


KINDS = {
    "in order": Dataset,
    "shuffled": lambda rows, seed: Dataset(rows, seed, shuffle=True),
    "shuffled, without the rest": lambda rows, seed: Dataset(rows[:-3], seed, shuffle=True, drop=True),
    "flipped": lambda rows, seed: Dataset(rows, seed, shuffle=True, flip=True),
    "by index": Indexed,
    "a generator": lambda rows, seed: iter(Dataset(rows, seed, shuffle=True)),
    "an endless generator": lambda rows, seed: endless(rows, seed=seed, shuffle=True),
}


@pytest.mark.parametrize("count", [100, 6000])
@pytest.mark.parametrize("kind", KINDS)
def test_a_stream_is_known_again_with_other_luck_and_another_fold_is_not(kind, count):
    saved = stored(KINDS[kind](fold(1, count), 0), steps=count // 16 if "endless" in kind else None)
    for seed in range(1, 4):
        assert compared(saved, KINDS[kind](fold(1, count), seed))[1].differences == []
    assert compared(saved, KINDS[kind](fold(2, count), 0))[1].differences


def test_what_was_not_compared_is_named():
    assert compared(stored(Dataset(slice(99))), Dataset(slice(99)))[1] == Comparison()
    assert compared(stored(Dataset(slice(None))), Dataset(slice(None)))[1].uncompared == [
        "data after its first 4,096 rows"
    ]
    _, comparison = compared(stored(Dataset(slice(99), noise=1)), Dataset(slice(99), seed=1, noise=1))
    assert (comparison.differences, comparison.uncompared) == ([], ["the rows of data, which change at every reading"])


def test_labels_tell_augmented_streams_apart():
    saved = stored(Dataset(slice(99), noise=1))
    assert compared(saved, Dataset(slice(99, 198), noise=1))[1].differences


def test_one_changed_label_or_more_rows_show_through_a_shuffle():
    saved = stored(Dataset(slice(96), shuffle=True))
    assert compared(saved, Dataset(slice(96), 1, shuffle=True, y=Y + (np.arange(6000) == 5)))[1].differences
    assert compared(saved, Dataset(slice(112), 1, shuffle=True))[1].differences


def test_the_files_that_a_loader_lists_tell_augmented_streams_apart():
    def listing(*paths):
        dataset = Dataset(slice(99), seed=len(paths[0]), noise=1)
        dataset.filepaths = list(paths)
        return dataset

    saved = stored(listing("here/1.png", "here/2.png"))
    _, moved = compared(saved, listing("there/2.png", "there/1.png"))
    assert (moved.differences, moved.doubts) == ([], [])
    assert compared(saved, listing("here/1.png", "here/3.png"))[1].differences == ["data.files differs"]


def test_a_stream_that_never_repeats_is_in_doubt():
    saved = stored(endless(slice(99), noise=1), steps=5)
    _, comparison = compared(saved, endless(slice(99), seed=1, noise=1))
    assert (comparison.differences, len(comparison.doubts)) == ([], 1)


@pytest.mark.parametrize(("epochs", "start"), [(0, 2), (1, 0), (3, 1)])
@pytest.mark.parametrize(
    ("make", "steps"),
    [
        (lambda: Indexed(slice(70)), None),
        (lambda: Indexed(slice(70)), 3),
        (lambda: Indexed(slice(70)), 5),
        (lambda: Dataset(slice(70), shuffle=True), 3),
        (lambda: endless(slice(70), shuffle=True, noise=0.5), 4),
    ],
)
def test_a_seeded_stream_goes_on_with_the_very_same_batches(make, steps, epochs, start):
    def numbers(source, epoch, start=0):
        return [rows.x.tolist() for rows in source.epoch(epoch, start, steps)]

    unbroken = opened(make())
    expected = [numbers(unbroken, epoch) for epoch in range(epochs + 2)]
    source, comparison = compared(json.loads(json.dumps(unbroken.identity())), make())
    assert not comparison.differences
    source.skip(0, epochs, steps)
    assert numbers(source, epochs, start) == expected[epochs][start:]
    assert numbers(source, epochs + 1) == expected[epochs + 1]
