"""What the drop-in adds to the original, and where it differs on purpose."""

import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from images import pictures
from images.pictures import numbers, save, smooth
from PIL import Image

from tpuready.compat import ImageDataGenerator
from tpuready.records.errors import UsageError

X = np.stack([smooth(seed, 10, 20) for seed in range(12)]).astype(np.float32)
MOVES = {"rotation_range": 30, "width_shift_range": 0.2, "horizontal_flip": True}


def epoch(flow):
    return np.concatenate([next(flow) for _ in range(len(flow))])


@given(st.integers(1, 30), st.integers(1, 12), st.sampled_from(["fill", "drop"]))
def test_fill_and_drop_give_one_shape(count, batch_size, last_batch):
    count += batch_size * (last_batch == "drop")
    flow = ImageDataGenerator(last_batch=last_batch).flow(
        np.zeros((count, 2, 2, 1)), np.arange(count), batch_size, seed=0
    )
    for batches in ([flow[index] for index in range(len(flow))], [next(flow) for _ in range(len(flow))]):
        assert {(x.shape, y.shape) for x, y in batches} == {((batch_size, 2, 2, 1), (batch_size,))}
        times = np.bincount(np.concatenate([y for _, y in batches]), minlength=count)
        assert np.ptp(times) <= 1
        assert (times == 0).sum() == (count % batch_size if last_batch == "drop" else 0)


def test_height_shifts_up_and_down_and_width_sideways():
    stripes = np.broadcast_to(np.arange(10.0)[:, None, None], (8, 10, 20, 1))
    assert np.allclose(ImageDataGenerator(width_shift_range=0.4).flow(stripes, seed=0)[0], stripes, atol=1e-5)
    assert not np.allclose(ImageDataGenerator(height_shift_range=0.4).flow(stripes, seed=0)[0], stripes, atol=1)


def test_a_wide_image_turns_about_its_centre():
    assert np.allclose(ImageDataGenerator().apply_transform(X[0], {"theta": 180}), X[0, ::-1, ::-1], atol=1e-3)


def test_weights_follow_their_examples_into_a_subset():
    flow = ImageDataGenerator(validation_split=0.5).flow(
        X, np.arange(12), sample_weight=np.arange(12), subset="training", ignore_class_split=True
    )
    _, labels, weights = flow[0]
    assert labels.tolist() == weights.tolist()


def test_brightness_does_not_blacken_images_scaled_to_one():
    assert np.allclose(ImageDataGenerator(brightness_range=(0.5, 0.5)).flow(X / 255, shuffle=False)[0], X / 510)


@pytest.mark.parametrize("value", [40, -1])
def test_constant_fill(numbered, value):
    generator = ImageDataGenerator(zoom_range=(4, 4), fill_mode="constant", cval=value)
    assert (generator.flow_from_directory(numbered, (8, 8))[0][0][:, 0] == value).all()


def test_a_seed_gives_the_same_batches_on_any_threads_and_spares_the_global_state():
    np.random.seed(0)
    expected = np.random.RandomState(0).random()
    one, five = (ImageDataGenerator(**MOVES, threads=threads).flow(X, batch_size=5, seed=1) for threads in (1, 5))
    for _ in range(2):
        assert np.array_equal(epoch(one), epoch(five))
    assert np.random.random() == expected


def test_images_and_masks_stay_paired_through_random_preprocessing():
    threads = set()

    def jitter(image):
        threads.add(threading.current_thread())
        return np.roll(image, np.random.randint(20), axis=1)

    generator = ImageDataGenerator(**MOVES, preprocessing_function=jitter)
    images, masks = (generator.flow(x, batch_size=5, seed=7) for x in (X, X[..., :1]))
    for _ in range(7):
        assert np.allclose(next(images)[..., :1], next(masks), atol=1e-3)
    assert threads == {threading.current_thread()}


def test_a_subclass_keeps_its_say():
    class Upended(ImageDataGenerator):
        def __init__(self):
            super().__init__(rescale=2)

        def get_random_transform(self, img_shape, seed=None):
            return {"flip_vertical": True}

        def standardize(self, x):
            return super().standardize(x) + 1

    assert np.array_equal(Upended().flow(X, shuffle=False)[0], X[:, ::-1] * 2 + 1)


def test_changes_take_effect_despite_prefetching():
    generator = ImageDataGenerator()
    flow = generator.flow(X, batch_size=2, shuffle=False)
    next(flow)
    generator.rescale = 2
    assert np.array_equal(next(flow), X[2:4] * 2)
    generator.preprocessing_function = np.negative
    assert np.array_equal(next(flow), X[4:6] * -2)
    flow.batch_size = 3
    assert np.array_equal(next(flow), X[9:12] * -2)


def test_many_threads_can_read_and_a_copy_can_be_pickled(numbered):
    flow = ImageDataGenerator().flow_from_directory(numbered, (4, 4), batch_size=3, class_mode=None)
    with ThreadPoolExecutor(4) as pool:
        assert sorted(numbers(np.concatenate(list(pool.map(flow.__getitem__, range(7)))))) == list(range(20))
    assert np.array_equal(pickle.loads(pickle.dumps(flow))[2], flow[2])


def test_save_to_dir(tmp_path):
    ImageDataGenerator().flow(X, batch_size=2, shuffle=False, save_to_dir=tmp_path / "out", save_prefix="p")[1]
    first, second = sorted((tmp_path / "out").iterdir())
    assert (first.name[:4], second.name[:4]) == ("p_2_", "p_3_")
    with Image.open(first) as image:
        assert abs(np.asarray(image) - (X[2] - X[2].min()) / np.ptp(X[2]) * 255).max() <= 1


@pytest.mark.parametrize(
    ("extra", "options", "message"),
    [
        (".ipynb_checkpoints/x.png", {}, "ipynb_checkpoints counts as a class and shifts the labels"),
        ("a/.ipynb_checkpoints/x.png", {}, "images in hidden folders count as examples"),
        ("a/x.webp", {}, "left out 1 image by suffix"),
        ("a/x.png", {"classes": ["a", "typo"]}, "typo counts as a class but holds no images"),
        ("c/x.png", {"class_mode": "binary"}, "labels up to 2"),
        ("a/x.png", {"subset": "validation"}, "validation subset is empty"),
    ],
)
def test_warnings_where_the_original_misleads(tmp_path, extra, options, message):
    save(pictures.numbered(tmp_path, {"a": 1, "b": 1}) / extra, smooth())
    with pytest.warns(UserWarning, match=message) as caught:
        ImageDataGenerator().flow_from_directory(tmp_path, **options)
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize(
    ("folders", "message"), [("w/a w/b", "w counts as the only class"), ("x/a x/b y/a y/b", "the same subfolders")]
)
def test_wrappers_and_splits_stay_classes_with_a_warning(tmp_path, folders, message):
    pictures.numbered(tmp_path, dict.fromkeys(folders.split(), 1))
    with pytest.warns(UserWarning, match=message):
        flow = ImageDataGenerator().flow_from_directory(tmp_path)
    assert set(flow.class_indices) == {folder[0] for folder in folders.split()}


def test_a_class_that_links_to_nothing_is_reported(tmp_path):
    (pictures.numbered(tmp_path, {"a": 1, "c": 1}) / "b").symlink_to("gone")
    with pytest.warns(UserWarning, match="b links to nothing"):
        assert ImageDataGenerator().flow_from_directory(tmp_path).class_indices == {"a": 0, "c": 1}


def test_clipping_and_missing_statistics_are_reported(tmp_path):
    save(tmp_path / "a/deep.png", smooth()[..., 0] * np.uint16(257))
    with pytest.warns(UserWarning, match=r"deep\.png has more than 8 bits"):
        ImageDataGenerator().flow_from_directory(tmp_path)[0]
    with pytest.warns(UserWarning, match=r"featurewise_center has no effect until \.fit"):
        ImageDataGenerator(featurewise_center=True).flow(X)[0]


def test_link_loops_and_macos_companions_are_passed_over(tmp_path):
    root = pictures.numbered(tmp_path / "root", {"a": 1})
    pictures.numbered(tmp_path, {"more": 1})
    (root / "a/._000.png").write_bytes(b"\0\5\26\7")
    for name, target in {"root/a/loop": "root/a", "root/a/more": "more", "more/back": "root/a"}.items():
        (tmp_path / name).symlink_to(tmp_path / target)
    assert ImageDataGenerator().flow_from_directory(root).filenames == ["a/000.png"]
    assert ImageDataGenerator().flow_from_directory(root, follow_links=True).filenames == [
        "a/000.png",
        "a/more/000.png",
    ]


def test_a_damaged_file_is_named_or_skipped_with_its_targets(tmp_path):
    pictures.numbered(tmp_path, {"a": 2, "b": 1})
    (tmp_path / "a/001.png").write_text("<html>")
    table = pd.DataFrame({"filename": ["a/000.png", "a/001.png", "b/000.png"], "class": list("aab")})
    options = {"class_mode": "sparse", "shuffle": False}
    with pytest.raises(UsageError, match=r"001\.png"):
        ImageDataGenerator().flow_from_directory(tmp_path)[0]
    skipping = ImageDataGenerator(skip_damaged=True)
    with pytest.warns(UserWarning, match="skipped 1 image"):
        flows = (
            skipping.flow_from_directory(tmp_path, **options),
            skipping.flow_from_dataframe(table, tmp_path, **options),
        )
    for flow in flows:
        images, labels = flow[0]
        assert (numbers(images), labels.tolist(), list(flow.skipped)) == ([0, 2], [0, 1], ["a/001.png"])


TABLE = pd.DataFrame({"filename": ["a/000.png"], "class": ["a"], "number": [1]})


@pytest.mark.parametrize(
    ("misuse", "kind", "message"),
    [
        (lambda g, path: g.flow_from_directory(path / "gone"), ValueError, "does not exist; expected a subfolder"),
        (lambda g, path: g.flow_from_directory(path / "a"), ValueError, r"classes=\['.'\].*expected a subfolder"),
        (lambda g, path: g.flow_from_directory(path, class_mode="raw"), ValueError, "class_mode must be"),
        (lambda g, path: g.flow_from_directory(path, (4, 4, 3)), ValueError, "target_size must be"),
        (lambda g, path: g.flow_from_directory(path, subset="test"), ValueError, "subset must be"),
        (lambda g, path: g.flow_from_directory(path, last_batch="pad"), ValueError, "last_batch must be"),
        (lambda g, path: g.flow_from_directory(path, last_batch="drop"), ValueError, "leaves no batch"),
        (lambda g, path: g.flow_from_dataframe(TABLE, path, y_col="number"), TypeError, r"astype\(str\)"),
        (lambda g, path: g.flow_from_dataframe(TABLE, path, y_col="label"), ValueError, "not 'label'"),
        (lambda g, path: g.flow_from_dataframe(TABLE, path, class_mode="binary"), ValueError, "needs 2 classes"),
        (lambda g, path: g.flow_from_dataframe(TABLE, path / "b"), ValueError, "no row names"),
        (lambda g, path: ImageDataGenerator(zoom_range=0.1, fill_mode=None).flow(X)[0], ValueError, "fill_mode must"),
        (lambda g, path: g.flow(X[0]), ValueError, "rank 4"),
        (lambda g, path: g.flow(X, [1, 2]), ValueError, "y has 2 rows"),
        (lambda g, path: g.flow(X, np.arange(12), subset="training"), ValueError, "different classes"),
        (lambda g, path: g.flow(X)[1], IndexError, "an epoch has 1 batch"),
        (lambda g, path: ImageDataGenerator(zoom_range=(1, 2, 3)), ValueError, "zoom_range must be"),
        (lambda g, path: ImageDataGenerator(brightness_range=0.2), ValueError, "brightness_range must be"),
        (lambda g, path: ImageDataGenerator(validation_split=1), ValueError, "validation_split must be"),
    ],
)
def test_misuse_is_named(numbered, misuse, kind, message):
    with pytest.raises(kind, match=message):
        misuse(ImageDataGenerator(), numbered)
