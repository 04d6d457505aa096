"""`train` replaces only what it wrote, and what has not been changed since. No framework is needed to see that."""

import pytest
from recipes.commands import files, refusal

from tpuready.records.errors import UsageError
from tpuready.train.recipes.ownership import OwnFiles
from tpuready.train.training.checkpoints import Checkpoint, Checkpoints, Position


def write(folder, text, meanwhile=lambda: None):
    with OwnFiles(folder, Checkpoints(folder / "checkpoints"), ["a.txt"]).writing("a.txt") as partial:
        partial.write_text(text)
        meanwhile()


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        *(("classifier", name) for name in ("classes.json", "run.json", "metrics.jsonl", "predictions.png")),
        ("autoencoder", "reconstructions.png"),
        ("autoencoder", "curves.png"),
        ("vae", "encoder.keras"),
        ("gan", "discriminator.keras"),
        ("gan", "samples.png"),
        ("gan", "checkpoints/written.json"),
    ],
)
def test_a_file_of_the_users_is_refused_before_training(tmp_path, monkeypatch, capsys, kind, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    assert name in refusal(monkeypatch, capsys, kind, "--out", tmp_path)
    assert files(tmp_path) == {tmp_path / name: b"mine"}


def test_its_own_file_is_replaced_until_someone_changes_it(tmp_path):
    path = tmp_path / "a.txt"
    write(tmp_path, "one")
    write(tmp_path, "two")
    with pytest.raises(UsageError, match=r"holds a\.txt, which this run did not write or which changed since"):
        write(tmp_path, "three", meanwhile=lambda: path.write_text("owt"))
    assert path.read_text() == "owt"
    path.unlink()
    write(tmp_path, "three")
    assert path.read_text() == "three"


@pytest.mark.parametrize("make", [lambda path: path.mkdir(), lambda path: path.symlink_to("elsewhere")])
def test_a_folder_or_a_link_is_not_replaced(tmp_path, make):
    make(tmp_path / "a.txt")
    with pytest.raises(UsageError, match="move it away"):
        write(tmp_path, "one")
    assert not (tmp_path / "a.txt").is_file()


@pytest.mark.parametrize("records", [1, 2])
def test_a_stop_on_either_side_of_the_move_disowns_nothing(tmp_path, monkeypatch, records):
    write(tmp_path, "one")
    record, calls = OwnFiles._record, []

    def stop(*arguments):
        calls.append(arguments)
        if len(calls) == 1:
            record(*arguments)
        if len(calls) == records:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(OwnFiles, "_record", stop)
        write(tmp_path, "two")
    write(tmp_path, "three")
    assert (tmp_path / "a.txt").read_text() == "three"


def test_a_run_without_a_list_keeps_what_it_finds(tmp_path):
    (tmp_path / "checkpoints").mkdir()
    Checkpoints(tmp_path / "checkpoints").save(Checkpoint({}, Position(), {}))
    for name in ("a.txt", "a-earlier.txt"):
        (tmp_path / name).write_text(name)
    with pytest.warns(UserWarning, match=r"kept as a-earlier1\.txt"):
        write(tmp_path, "new")
    found = {path.name: path.read_text() for path in tmp_path.glob("*.txt")}
    assert found == {"a.txt": "new", "a-earlier.txt": "a-earlier.txt", "a-earlier1.txt": "a.txt"}
