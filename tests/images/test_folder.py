"""ImageFolder's batches: shape, coverage, determinism, shards and splits."""

import pickle
import shutil
import subprocess
import sys
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from images import pictures
from images.pictures import numbers
from PIL import Image

from tpuready import Augment, ImageFolder
from tpuready.records.errors import UsageError
from tpuready.train.images.split import hold_out

EVERYTHING = Augment(30, 0.1, 10, 0.2, True, True, 0.2, 0.1)


def pixels(batches):
    return np.concatenate([batch.images for batch in batches])


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    made = {}

    def make(count):
        if count not in made:
            made[count] = pictures.numbered(
                tmp_path_factory.mktemp("count"), {"a": count - count // 2, "b": count // 2}
            )
        return made[count]

    return make


@given(
    count=st.integers(2, 40),
    per_core=st.integers(1, 4),
    cores=st.integers(1, 8),
    hosts=st.integers(1, 4),
    epoch=st.integers(0, 2**40),
    shuffle=st.booleans(),
)
def test_one_shape_and_every_example_once(folder_of, count, per_core, cores, hosts, epoch, shuffle):
    whole = ImageFolder(folder_of(count), (2, 3), per_core * cores * hosts, shuffle=shuffle, dtype="uint8")
    seen = []
    for host in range(hosts):
        batches = list(whole.shard(host, hosts).batches(epoch))
        assert len(batches) == len(whole.shard(host, hosts)) == len(whole)
        for batch in batches:
            assert batch.labels.tolist() == whole.labels[numbers(batch.images)].tolist()
            for images, mask in zip(np.split(batch.images, cores), np.split(batch.mask, cores), strict=True):
                assert (images.shape, mask.shape) == ((per_core, 2, 3, 3), (per_core,))
                seen += numbers(images[mask])
    assert sorted(seen) == list(range(count))


def test_types_and_range(numbered):
    folder = ImageFolder(numbered, 4, 8, shuffle=False)
    batch = next(iter(folder))
    assert [part.dtype for part in batch] == [np.float32, np.int32, np.bool_]
    assert np.array_equal(batch.images[:, 0, 0, 0], np.arange(8, dtype=np.float32) / 255)
    assert (folder.count, len(folder), folder.class_names, folder.image_shape) == (20, 3, ["a", "b", "c"], (4, 4, 3))
    assert "20 images, 3 classes, 3 batches of (8, 4, 4, 3)" in repr(folder)


def test_padding_repeats_the_real_rows_with_their_augmentation(photos):
    *_, last = ImageFolder(photos, 8, 8, augment=EVERYTHING)
    assert last.mask.tolist() == [True] * 3 + [False] * 5
    assert np.array_equal(last.images, last.images[[0, 1, 2, 0, 1, 2, 0, 1]])


def test_batches_depend_on_seed_and_epoch_but_not_on_threads_or_cache(photos):
    def read(epoch=1, **options):
        return pixels(ImageFolder(photos, 12, 9, augment=EVERYTHING, **options).batches(epoch))

    for options in ({"threads": 1}, {"threads": 5}, {"cache_bytes": 0}):
        assert np.array_equal(read(), read(**options))
    assert not np.array_equal(read(), read(epoch=2))
    assert not np.array_equal(read(), read(seed=1))
    assert not np.array_equal(read(shuffle=False), read(epoch=2, shuffle=False))


def test_resuming_and_sharding_give_the_same_rows(photos):
    folder = ImageFolder(photos, 12, 4, augment=EVERYTHING)
    whole = list(folder.batches(3))
    assert np.array_equal(pixels(folder.batches(3, start=1)), pixels(whole[1:]))
    assert list(folder.batches(3, start=len(folder))) == []
    for batch, *shards in zip(whole, *(folder.shard(host, 2).batches(3) for host in (0, 1)), strict=True):
        for part, *pieces in zip(batch, *shards, strict=True):
            assert np.array_equal(part, np.concatenate(pieces))


def test_each_loop_is_the_next_epoch(numbered):
    folder = ImageFolder(numbered, 4, 8)
    for epoch in range(3):
        assert np.array_equal(pixels(folder), pixels(folder.batches(epoch)))


def test_split_is_stratified_disjoint_and_plain_for_validation(numbered):
    training, validation = ImageFolder(numbered, 4, 4, augment=EVERYTHING, dtype="uint8").split(0.2)
    assert np.bincount(validation.labels).tolist() == [1, 2, 1]
    everything = ImageFolder(numbered).filenames
    assert sorted(training.filenames + validation.filenames) == everything
    assert numbers(pixels(validation.batches(5))) == [everything.index(name) for name in validation.filenames]
    assert ImageFolder(numbered, seed=9).split(0.2)[1].filenames == validation.filenames
    assert ImageFolder(numbered).split(0.2, seed=9)[1].filenames != validation.filenames


@given(st.lists(st.integers(0, 30), max_size=12), st.floats(0.01, 0.99))
def test_any_split_is_within_one_image_per_class_and_leaves_both_parts(sizes, fraction):
    sizes = np.array([*sizes, 2])
    labels = np.repeat(np.arange(len(sizes)), sizes)
    held = hold_out([f"{number}.png" for number in range(len(labels))], labels, fraction, 0)
    counts = np.bincount(labels[held], minlength=len(sizes))
    assert held.any()
    assert (abs(counts - sizes * fraction) <= 1).all()
    assert (counts < sizes)[sizes > 0].all()


def test_many_small_classes_still_split_by_the_fraction():
    assert hold_out(list(map(str, range(360))), np.arange(360) // 3, 0.1, 0).sum() == 36


def test_fingerprint_follows_files_and_settings_only(numbered, tmp_path):
    folder = ImageFolder(numbered, 4)
    changes = {"size": 5, "batch_size": 4, "shuffle": False, "seed": 1, "augment": Augment(5), "color": "rgba"}
    changes |= {"dtype": "uint8", "interpolation": "nearest", "crop": True, "hosts": 2}
    variants = [folder, *folder.split(0.2), *(folder.replace(**{name: value}) for name, value in changes.items())]
    variants.append(ImageFolder(numbered, 4, white=4095))
    assert len({variant.fingerprint() for variant in variants}) == len(variants)
    moved = shutil.copytree(numbered, tmp_path / "moved")
    assert ImageFolder(moved, 4, np.int64(32), threads=1, cache_bytes=0).fingerprint() == folder.fingerprint()
    (moved / "a/000.png").unlink()
    assert ImageFolder(moved, 4).fingerprint() != folder.fingerprint()


def test_replace_leaves_the_original_alone(numbered):
    folder = ImageFolder(numbered, 4, 8)
    other = folder.replace(size=(2, 6), color="grayscale", batch_size=5)
    assert (next(iter(other)).images.shape, next(iter(folder)).images.shape) == ((5, 2, 6, 1), (8, 4, 4, 3))


def test_survives_pickling_and_a_change_of_directory(numbered, tmp_path, monkeypatch):
    monkeypatch.chdir(numbered.parent)
    folder = ImageFolder(numbered.name, 4)
    monkeypatch.chdir(tmp_path)
    assert np.array_equal(pixels(folder.batches()), pixels(pickle.loads(pickle.dumps(folder)).batches()))


def test_an_abandoned_epoch_leaves_no_threads(numbered):
    before = set(threading.enumerate())
    batches = ImageFolder(numbered, 4, 2).batches()
    next(batches)
    started = set(threading.enumerate()) - before
    del batches
    for thread in started:
        thread.join(30)
    assert started
    assert not any(thread.is_alive() for thread in started)


@pytest.mark.parametrize("color", ["rgb", "grayscale", "rgba"])
def test_preview_shows_the_images(numbered, tmp_path, color):
    path = ImageFolder(numbered, 4, 4, shuffle=False, color=color).preview(tmp_path / "new/sheet.png", count=10)
    with Image.open(path) as sheet:
        tiles = [sheet.getpixel((80 + 166 * (place % 8), 80 + 184 * (place // 8)))[0] for place in range(11)]
    assert tiles == [*range(10), 255]


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda path: ImageFolder(path, (4, 4, 3)), "without channels"),
        (lambda path: ImageFolder(path, 0), "size must be"),
        (lambda path: ImageFolder(path, 4, 2.5), "batch_size must be"),
        (lambda path: ImageFolder(path, color="cmyk"), "'grayscale'"),
        (lambda path: ImageFolder(path, dtype="float64"), "'uint8'"),
        (lambda path: ImageFolder(path, augment={"zoom": 0.2}), "tpuready.Augment"),
        (lambda path: ImageFolder(path, white=0), "white must be"),
        (lambda path: ImageFolder(path).labelled_as("abc"), "list of distinct"),
        (lambda path: ImageFolder(path).to_tf_dataset(last_batch="fill"), "'pad'"),
        (lambda path: ImageFolder(path).to_tf_dataset(last_batch="drop"), "leaves no batch"),
        (lambda path: ImageFolder(path, 4, 18, hosts=3).to_tf_dataset(), "2 images, which 3 hosts cannot share"),
        (lambda path: ImageFolder(path, cache_bytes="1GB"), "cache_bytes must be"),
        (lambda path: ImageFolder(path).shard(0, 3), "try 33"),
        (lambda path: ImageFolder(path).shard(2, 2), "below hosts"),
        (lambda path: ImageFolder(path).split(0), "above 0"),
        (lambda path: ImageFolder(path).split(20), "below 1"),
        (lambda path: ImageFolder(path).batches(start=2), "only 1 batch"),
        (lambda path: ImageFolder(path).replace(shufle=True), "not 'shufle'"),
        (lambda path: ImageFolder(path, 4).preview(path / "sheet.what"), "cannot write the preview"),
    ],
)
def test_misuse_is_named(numbered, misuse, message):
    with pytest.raises(UsageError, match=message):
        misuse(numbered)


def test_no_framework_is_imported(numbered):
    program = """if True:
        import sys, tpuready.compat
        list(tpuready.ImageFolder(sys.argv[1], 4))
        next(tpuready.compat.ImageDataGenerator().flow_from_directory(sys.argv[1], (4, 4)))
        print({"tensorflow", "jax", "keras"} & set(sys.modules))
    """
    assert subprocess.check_output([sys.executable, "-c", program, numbered], text=True).endswith("set()\n")
