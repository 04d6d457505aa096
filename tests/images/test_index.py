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
    numbered(tmp_path, {"a": 1, "b": 1, "__MACOSX": 1, ".ipynb_checkpoints": 1, "a/.ipynb_checkpoints": 1})
    numbered(tmp_path, {"PaxHeader": 1, "a/PaxHeaders.4711": 1})
    for name in (".DS_Store", "a/.DS_Store", "a/._000.png", "a/Thumbs.db", "README"):
        (tmp_path / name).write_bytes(b"\0\5\26\7")
    assert ImageFolder(tmp_path).filenames == ["a/000.png", "b/000.png"]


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
    for name, target in {**links, "b/same.png": "root/a/000.png"}.items():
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
    numbered(tmp_path, {"a": 1, "b": 1})
    (tmp_path / extra).parent.mkdir(exist_ok=True)
    (tmp_path / extra).touch()
    with pytest.warns(UserWarning, match=message) as caught:
        assert ImageFolder(tmp_path).filenames == ["a/000.png", "b/000.png"]
    assert caught[0].filename == __file__


def tree(root, layout):
    """Make the folders of a layout, each with 4 images or with the number after its colon."""
    sizes = (folder.partition(":") for folder in layout.split())
    return numbered(root, {name: int(count or 4) for name, _, count in sizes})


@pytest.mark.parametrize(
    "layout",
    [
        "x/a x/b y/a y/b",
        "x/a x/b x/c y/A y/B",
        "x/a x/b y/a y/b z",
        "x/a x/b y/a y/b z:40 samples:1",
        "x/a x/b y",
        "x/a x/b y:40",
        "x/a x/b y/unknown",
        "x/a x/b x/c y z",
        "x/a x/b y/a",
        "x/a x/b x:1 y/a y/b y:1",
        "x/x/a x/x/b y/y/a y/y/b z/z",
        "outer/inner/x/a outer/inner/x/b outer/inner/y/a outer/inner/y/b",
        "x/a x/b y/a y/b again/x/a again/x/b again/y/a again/y/b",
        "a b c d e again/a again/b",
        " ".join(f"{fold}/{name}:1" for fold in range(10) for name in "ab"),
    ],
)
def test_the_parts_of_a_split_are_refused_whatever_their_names(tmp_path, layout):
    with pytest.raises(UsageError, match=r"do not look like classes: .*Open one of them.*classes=\["):
        ImageFolder(tree(tmp_path, layout))


@pytest.mark.parametrize(
    ("layout", "classes"),
    [
        ("wrapper/a wrapper/b", "ab"),
        ("one/two/three/a one/two/three/b __MACOSX/one/a", "ab"),
        ("wrapper/a/p wrapper/a/q wrapper/b/r wrapper/b/s", "ab"),
        ("a/p a/q b/r b/s", "ab"),
        ("a/p a/other b/r b/other", "ab"),
        ("a/images b/images", "ab"),
        ("a/more b", "ab"),
        ("a a/p a/q b b/p b/q", "ab"),
        ("a/p a/q b c", "abc"),
        ("a/p:2 a/q:2 b/p:2 b/q:2 c d e", "abcde"),
    ],
)
def test_classes_are_found_below_wrappers_and_keep_their_own_subfolders(tmp_path, layout, classes):
    folder = ImageFolder(tree(tmp_path, layout))
    assert folder.class_names == list(classes)
    assert folder.count == len([path for path in tmp_path.rglob("*.png") if "__MACOSX" not in path.parts])
    for name, label in zip(folder.filenames, folder.labels, strict=True):
        assert (tmp_path / name).is_file()
        assert classes[label] in name.split("/")
    assert ImageFolder(tmp_path, classes=folder.class_names).fingerprint() == folder.fingerprint()


def test_what_lies_beside_a_wrapper_is_no_class(tmp_path):
    tree(tmp_path, "wrapper/a wrapper/b .:1")
    (tmp_path / "annotations").mkdir()
    with pytest.warns(UserWarning, match=r"left out 1 image outside the class subfolders \(000.png\)"):
        assert ImageFolder(tmp_path).class_names == ["a", "b"]


def test_named_classes_are_taken_at_their_word(tmp_path):
    tree(tmp_path, "x/a x/b y/a y/b")
    assert ImageFolder(tmp_path, classes=["x", "y"]).labels.tolist() == [0] * 8 + [1] * 8
    assert ImageFolder(tmp_path, labelled=False).count == 16


@pytest.mark.parametrize("layout", ["a", "wrapper/a", "a a/more", ". a"])
def test_one_class_is_refused(tmp_path, layout):
    with pytest.raises(UsageError, match=r"only one class, a, .*labelled=False.*classes=\['a'\]"):
        ImageFolder(tree(tmp_path, layout))


def test_one_class_is_refused_when_the_other_is_all_damaged(tmp_path):
    (tree(tmp_path, "a b:1") / "b/000.png").write_bytes(b"")
    with pytest.warns(UserWarning, match="skipped"), pytest.raises(UsageError, match="only one class"):
        ImageFolder(tmp_path, skip_damaged=True)


def test_a_class_that_is_all_in_another_format_is_not_dropped(tmp_path):
    (tree(tmp_path, "a b:1 c") / "b/000.png").write_bytes(b"\0\0\0\x18ftypheic")
    (tmp_path / "b/000.png").rename(tmp_path / "b/000.heic")
    with pytest.raises(UsageError, match=r"would lose a whole class: .*1 HEIC image"):
        ImageFolder(tmp_path)


def test_flat_folders_that_are_named_like_a_split_get_advice(tmp_path):
    with pytest.warns(UserWarning, match="probably meant one of those"):
        assert ImageFolder(tree(tmp_path, "train test")).class_names == ["test", "train"]


@pytest.mark.parametrize("link", ["c", "a/more", "a/gone.jpg", "a/knot"])
@pytest.mark.parametrize("labelled", [True, False])
def test_a_link_to_nothing_is_refused_at_once(tmp_path, link, labelled):
    (tree(tmp_path, "a b") / link).symlink_to("knot")
    with pytest.raises(UsageError, match=rf"1 link to nothing \({link}\)"):
        ImageFolder(tmp_path, labelled=labelled)


def test_a_link_to_nothing_does_not_matter_where_nothing_is_read(tmp_path):
    for link in ("c", ".#lock"):
        (tree(tmp_path, "a b") / link).symlink_to("gone")
    assert ImageFolder(tmp_path, classes=["a", "b"]).count == 8


@pytest.mark.parametrize(("name", "problem"), [("gone", "does not exist"), ("file", "is a file"), (".", "holds no")])
def test_an_unusable_folder_shows_the_layout_in_one_line(tmp_path, name, problem):
    (tmp_path / "file").touch()
    with pytest.raises(UsageError, match=rf"^.*{problem}.*a subfolder for each class.*cats.1\.jpg.*$"):
        ImageFolder(tmp_path / name)
