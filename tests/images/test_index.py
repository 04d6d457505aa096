"""Folders as people have them."""

import pytest
from images.pictures import flat, numbered, save

from tpuready import ImageFolder
from tpuready.records.errors import UsageError


def test_classes_take_nested_files_with_any_name(photos):
    folder = ImageFolder(photos)
    assert folder.class_names == ["Dog", "cat", "émeu bleu"]
    assert folder.labels.tolist() == [0] * 3 + [1] * 6 + [2] * 2
    assert {"cat/a/z.jpeg", "cat/10.JPG", "émeu bleu/a b.jpg"} < set(folder.filenames)


def test_litter_is_passed_over(tmp_path):
    numbered(tmp_path, {"a": 1, "__MACOSX": 1, ".ipynb_checkpoints": 1, "a/.ipynb_checkpoints": 1})
    for name in (".DS_Store", "a/.DS_Store", "a/._000.png", "a/Thumbs.db", "README"):
        (tmp_path / name).write_bytes(b"\0\5\26\7")
    assert ImageFolder(tmp_path).filenames == ["a/000.png"]


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF"])
def test_images_are_found_under_any_suffix(tmp_path, kind):
    names = ["bare", f"caps.{kind}", "odd.jpg_large", "wrong.png"]
    for name in names:
        save(tmp_path / name, flat(200), format=kind)
    folder = ImageFolder(tmp_path, 4, 4, dtype="uint8")
    batch = next(iter(folder))
    assert (folder.filenames, folder.class_names, batch.labels) == (names, [], None)
    assert abs(batch.images.astype(int) - 200).max() <= 2


def test_links_are_followed_but_loops_and_aliases_are_not(tmp_path):
    root = numbered(tmp_path / "root", {"a": 1, "b": 1})
    numbered(tmp_path, {"elsewhere": 1, "neighbour": 1})
    links = {"a/loop": "root/a", "a/up": "root", "a/out": ".", "a/b": "root/b", "self": "root", "c": "elsewhere"}
    for name, target in {**links, "a/knot": "root/a/knot", "b/same.png": "root/a/000.png"}.items():
        (root / name).symlink_to(tmp_path / target)
    assert ImageFolder(root).filenames == ["a/000.png", "b/000.png", "b/same.png", "c/000.png"]


def test_classes_can_be_chosen_or_ignored(numbered):
    chosen = ImageFolder(numbered, classes=["c", "a"])
    assert (chosen.filenames[0], chosen.labels.tolist()) == ("c/000.png", [0] * 5 + [1] * 5)
    unlabelled = ImageFolder(numbered, labelled=False)
    assert (unlabelled.count, unlabelled.labels, unlabelled.split(0.25)[1].count) == (20, None, 5)
    with pytest.raises(UsageError, match="no subfolder d; it has a, b, c"):
        ImageFolder(numbered, classes=["a", "d"])


@pytest.mark.parametrize(
    ("extra", "message"),
    [("loose.png", "outside the class subfolders"), ("empty/notes.txt", "no images in empty"), ("a/x.HEIC", "convert")],
)
def test_what_is_left_out_is_reported(tmp_path, extra, message):
    numbered(tmp_path, {"a": 1})
    (tmp_path / extra).parent.mkdir(exist_ok=True)
    (tmp_path / extra).touch()
    with pytest.warns(UserWarning, match=message) as caught:
        assert ImageFolder(tmp_path).filenames == ["a/000.png"]
    assert caught[0].filename == __file__


def test_train_and_test_as_classes_is_reported(tmp_path):
    with pytest.warns(UserWarning, match="probably meant one of those"):
        ImageFolder(numbered(tmp_path, {"train/a": 1, "test/a": 1}))


@pytest.mark.parametrize(("name", "problem"), [("gone", "does not exist"), ("file", "is a file"), (".", "holds no")])
def test_an_unusable_folder_shows_the_layout_in_one_line(tmp_path, name, problem):
    (tmp_path / "file").touch()
    with pytest.raises(UsageError, match=rf"^.*{problem}.*a subfolder for each class.*cats.1\.jpg.*$"):
        ImageFolder(tmp_path / name)
