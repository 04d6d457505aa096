import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from tpuready.records.errors import UsageError
from tpuready.train.training import checkpoints
from tpuready.train.training.checkpoints import Checkpoint, Checkpoints, Position
from tpuready.train.training.differences import require_same


def checkpoint(step):
    position = Position(1, 2, step, history=[{"loss": 0.5}])
    return Checkpoint({"seed": 0}, position, {"models": [np.full((2, 3), step, "float32"), np.array(step)]})


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_the_newest_two_are_kept(tmp_path):
    store = Checkpoints(tmp_path)
    assert store.latest() is None
    (tmp_path / ".partial-step-000000009.npz").write_bytes(b"left by a killed run")
    for step in (9, 10, 11):
        store.save(checkpoint(step))
    assert names(tmp_path) == ["step-000000010.npz", "step-000000011.npz"]
    found = store.latest()
    assert (found.settings, found.position) == ({"seed": 0}, checkpoint(11).position)
    assert [array.tolist() for array in found.arrays["models"]] == [[[11] * 3] * 2, 11]


def test_a_copy_that_the_user_keeps_is_neither_resumed_nor_removed(tmp_path):
    store = Checkpoints(tmp_path)
    store.save(checkpoint(1)).rename(tmp_path / "step-000000001-best.npz")
    assert store.latest() is None
    for step in (2, 3, 4):
        store.save(checkpoint(step))
    assert names(tmp_path) == ["step-000000001-best.npz", "step-000000003.npz", "step-000000004.npz"]


def test_no_flipped_byte_or_cut_gives_wrong_contents(tmp_path):
    path = Checkpoints(tmp_path).save(checkpoint(2))
    whole = path.read_bytes()
    flipped = [whole[:at] + bytes([whole[at] ^ 0x11]) + whole[at + 1 :] for at in range(0, len(whole), 3)]
    refused = 0
    for damaged in [*flipped, b"", whole[: len(whole) // 2]]:
        path.write_bytes(damaged)
        try:
            found = checkpoints.read(path)
        except Exception as error:
            assert not isinstance(error, UsageError)
            refused += 1
        else:  # The byte was a date or the like.
            assert found.position == checkpoint(2).position
            assert [array.tolist() for array in found.arrays["models"]] == [[[2] * 3] * 2, 2]
    assert refused > len(flipped) / 2


def test_a_damaged_checkpoint_falls_back_and_never_pushes_out_a_good_one(tmp_path):
    store = Checkpoints(tmp_path)
    store.save(checkpoint(10))
    store.save(checkpoint(20)).write_bytes(b"damaged")
    with pytest.warns(UserWarning, match="step-000000020.npz"):
        assert store.latest().position.step == 10
    store.save(checkpoint(15))
    assert names(tmp_path) == ["step-000000010.npz", "step-000000015.npz", "step-000000020.damaged"]


def test_a_run_whose_checkpoints_are_all_damaged_does_not_silently_start_again(tmp_path):
    Checkpoints(tmp_path).save(checkpoint(1)).write_bytes(b"")
    with pytest.warns(UserWarning), pytest.raises(UsageError, match="every checkpoint"):
        Checkpoints(tmp_path).latest()


def test_a_failed_write_leaves_the_old_file(tmp_path):
    store = Checkpoints(tmp_path)
    path = store.save(checkpoint(1))
    before, unwritable = path.read_bytes(), checkpoint(1)
    unwritable.arrays["models"].append(np.array([object()]))
    with pytest.raises(ValueError, match="Object arrays"):
        store.save(unwritable)
    assert (names(tmp_path), path.read_bytes()) == ([path.name], before)


def test_a_later_format_is_refused_not_skipped(tmp_path):
    Checkpoints(tmp_path).save(checkpoint(1))
    with zipfile.ZipFile(tmp_path / "step-000000002.npz", "w") as archive:
        archive.writestr("manifest.json", json.dumps({"format": checkpoints.FORMAT + 1}))
    with pytest.raises(UsageError, match="upgrade"):
        Checkpoints(tmp_path).latest()


def test_format_1_still_opens():
    found = Checkpoints(Path(__file__).with_name("format-1")).latest()
    assert (found.position.epoch, found.position.batch, found.position.step) == (1, 1, 3)
    assert [array.shape for array in found.arrays["models"]] == [(5, 8), (8,), (8, 3), (3,), (2,)]
    assert found.arrays["optimizers"][0] == 3


def test_two_runs_cannot_share_a_folder(tmp_path):
    with (
        Checkpoints(tmp_path).claimed(),
        pytest.raises(UsageError, match="another run"),
        Checkpoints(tmp_path).claimed(),
    ):
        pass
    with Checkpoints(tmp_path).claimed():
        pass
    assert names(tmp_path) == []


def test_the_lock_of_a_killed_run_holds_nobody_up(tmp_path):
    hold = "import sys\nfrom tpuready.train.training.checkpoints import Checkpoints\n"
    hold += "with Checkpoints(sys.argv[1]).claimed():\n    print(flush=True)\n    input()"
    with subprocess.Popen([sys.executable, "-c", hold, tmp_path], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as run:
        run.stdout.readline()
        with pytest.raises(UsageError, match="another run"), Checkpoints(tmp_path).claimed():
            pass
        run.kill()
        run.wait()
    with Checkpoints(tmp_path).claimed():
        Checkpoints(tmp_path).save(checkpoint(1))
    assert names(tmp_path) == ["step-000000001.npz"]


def test_a_bucket_is_refused():
    with pytest.raises(UsageError, match="local or mounted folder"):
        Checkpoints("gs://bucket/run")


def test_changed_settings_are_named_and_new_ones_pass():
    saved = {"optimizer": {"learning_rate": 0.1}, "shape": [2, 3]}
    require_same(saved, {"optimizer": {"learning_rate": 0.1, "new_option": 1}, "shape": (2, 3)}, Path("run"))
    with pytest.raises(UsageError, match=r"optimizer\.learning_rate was 0\.1, now 0\.2"):
        require_same(saved, {"optimizer": {"learning_rate": 0.2}}, Path("run"))
