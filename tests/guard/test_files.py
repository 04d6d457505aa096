"""Whatever the program does to files, it sees the result and the user does not."""

import os
import tempfile
from pathlib import Path

import pytest

from tpuready.guard import refusals

SAVED = """array.npy array.raw data.h5 image.png best.keras best.weights.h5 ckpt.index ckpt.data-00000-of-00001
traced/ckpt.index managed/ckpt-1.index saved/saved_model.pb saved/fingerprint.pb saved/variables/variables.index
records/0.tfrecord cached/a.txt dataset/dataset_spec.pb logs/a.txt written.txt appended.txt copied.txt renamed.txt
printed.txt raw.txt removed.txt moved/a.txt doomed/inner/a.txt"""


def test_standard_library_leaves_no_trace(world, kind):
    before = world.snapshot()
    assert world.run(world.program("careless.py")) == "done"
    assert world.snapshot() == before
    assert not os.path.exists(world.mapped)


@pytest.mark.slow
def test_frameworks_leave_no_trace(world, by_default):
    # The fallback copies small visible files ahead of time, which would hide a writer that is not redirected.
    for folder in (world.project / ".hidden", world.outside):
        world.add(folder, *SAVED.split())
    is_view = by_default != "namespaces"
    before = world.snapshot()
    assert world.run(world.program("saving.py") + (REMOTE + UNPATCHED) * is_view) == "done"
    assert world.snapshot() == before


# Remote paths are tried under a scheme that TensorFlow has no client for, so that a fault here contacts nobody.
REMOTE = """
from tpuready.guard import inside, refusals
for attempt in (
    lambda: gfile.GFile("az://bucket/a").read(),
    lambda: list(tf.data.Dataset.from_tensors("az://bucket/a").interleave(tf.data.TFRecordDataset)),
):
    try:
        attempt()
    except tf.errors.OpError as error:
        assert inside.refusal(error) == refusals.BUCKET, error
    else:
        raise AssertionError
"""
UNPATCHED = """
from tpuready.guard import notes
assert (missing := notes.read(inside._state().scratch, notes.UNPATCHED)) == [], missing
"""


def test_buckets_never_reach_tensorflow(world, fallback):
    (world.outside / "fake/tensorflow/python/ops").mkdir(parents=True)
    (world.outside / "fake/tensorflow/__init__.py").touch()
    (world.outside / "fake/tensorflow/python/ops/gen_dataset_ops.py").write_text("tf_record_dataset = print")
    code = f"""
import sys
sys.path.insert(0, {str(world.outside / "fake")!r})
from tensorflow.python.ops.gen_dataset_ops import tf_record_dataset
tf_record_dataset(["gs://bucket/a"])
"""
    assert world.run(code) == str([refusals.REFUSED_SCHEME + "gs://bucket/a"])


def test_errors_are_the_programs_own(world, family):
    code = f"""
import os
for attempt in (
    lambda: open({world.mapped!r} + "/missing"),
    lambda: open("model.bin", "x"),
    lambda: os.rmdir({str(world.outside / "tree")!r}),
    lambda: os.remove({str(world.outside / "tree")!r}),
    lambda: open("nowhere/a", "w"),
):
    try:
        attempt()
    except OSError as error:
        print(os.path.basename(error.filename), "scratch" in error.filename, inside.refusal(error))
"""
    names = ("missing", "model.bin", "tree", "tree", "a")
    assert world.run(code).splitlines() == [f"{name} False None" for name in names]


def test_a_program_outside_the_folder_finds_its_siblings(world, family):
    (world.outside / "sibling.py").write_text("value = 5")
    before = world.snapshot()
    code = f"""
import os, sys
sys.path.insert(0, inside.resolve({str(world.outside)!r}))
import sibling
print(sibling.value, inside.original(sibling.__file__), inside.original(os.getcwd()), sep="\\n")
"""
    assert world.run(code).splitlines() == ["5", str(world.outside / "sibling.py"), str(world.project)]
    assert world.snapshot() == before


def test_a_map_covers_an_existing_folder_and_another_map(world, family):
    before = world.snapshot()
    maps = {str(world.outside): world.sample, str(world.outside / "inner"): world.home}
    code = f"""
import os
os.chdir({str(world.outside)!r})
print(sorted(os.listdir()), os.listdir("inner"))
os.remove("a.txt")
os.remove("inner/notes.txt")
"""
    assert world.run(code, maps=maps) == "['a.txt', 'inner'] ['notes.txt']"
    assert world.snapshot() == before


def test_new_top_level_folders_stay_inside(world, family):
    folder = f"/tpuready-test-{os.getpid()}-new/working"
    assert world.run(f"import os; os.makedirs({folder!r}); print(os.path.isdir({folder!r}))") == "True"
    assert not os.path.exists(folder)


def test_the_scratch_is_hidden_from_the_program(world, family):
    assert world.run(f"import os; print(os.listdir({str(world.temporary)!r}))") == "[]"


def test_large_files_are_not_copied(world, fallback):
    code = f"open('large.bin', 'rb').read(1); print(__import__({os.name!r}).lstat('large.bin').st_size)"
    assert int(world.run(code)) < 1 << 20


def test_a_python_write_around_the_redirects_is_refused(world, views):
    before = world.snapshot()
    assert world.refusal("import _io; _io.FileIO('large.bin', 'w')") == refusals.WRITE
    assert world.snapshot() == before


def test_landlock_stops_unknown_native_writers(world, landlock):
    before = world.snapshot()
    code = f"""
import ctypes, os
libc = ctypes.CDLL(None)
print([libc.open(os.fsencode(path), os.O_WRONLY | os.O_TRUNC) >= 0
       for path in ("model.bin", "large.bin", {str(world.outside / "a.txt")!r})])
"""
    assert world.run(code) == "[True, False, False]"
    assert world.snapshot() == before


@pytest.mark.only_on("linux", "darwin", reason="Windows has no descriptors of folders")
def test_descriptors_leave_no_trace(world, kind):
    before = world.snapshot()
    assert world.run(world.program("descriptors.py")) == "done"
    assert world.snapshot() == before


def test_no_system_call_changes_a_real_file(world, by_default):
    before = world.snapshot()
    assert world.run(world.program("native.py")) == "done"
    assert world.snapshot() == before
    assert (world.outside / "a.txt").read_text() == "original"


def test_pyarrow_leaves_no_trace(world, kind):
    world.add(world.outside, "a.parquet", "a.feather", "a.csv", "parts/part-0.parquet")
    before = world.snapshot()
    assert world.run(world.program("tables.py")) == "done"
    assert world.snapshot() == before


def test_a_denied_write_is_put_down_to_the_guard(world, landlock):
    before = world.snapshot()
    assert world.refusal(f"import pyarrow; pyarrow.output_stream({str(world.outside / 'a.txt')!r})") == refusals.WRITE
    assert world.snapshot() == before


@pytest.mark.only_on("linux", reason="needs /dev/shm")
def test_locks_and_shared_memory_work_while_the_files_beside_them_are_safe(world, by_default):
    (world.project / "train.py").write_text(world.program("sharing.py"))
    with tempfile.NamedTemporaryFile(dir="/dev/shm", buffering=0) as file:
        file.write(b"original")
        world.env["SHARED"] = file.name
        assert world.run("import os, runpy; runpy.run_path(os.path.abspath('train.py'), run_name='__main__')") == "done"
        assert Path(file.name).read_bytes() == b"original" and not os.path.exists(f"{file.name}-new")


@pytest.mark.only_on("linux", "darwin", reason="Windows has no pseudo-terminals")
def test_a_pseudo_terminal_can_be_opened(world, kind):
    assert world.run("import os; near, far = os.openpty(); os.write(far, b'x'); print(os.read(near, 1))") == "b'x'"


def test_a_function_that_a_library_has_renamed_or_changed_is_reported(world, fallback):
    modules = {
        "tensorflow/__init__.py": "from tensorflow.python.ops import gen_summary_ops, gen_lookup_ops",
        "tensorflow/python/ops/gen_summary_ops.py": "def create_summary_file_writer(logdir, writer): ...",
        "tensorflow/python/ops/gen_lookup_ops.py": "def initialize_table_from_text_file_v2(table, filename): ...",
        "cv2.py": "def imread(filename): ...",
    }
    for name, text in modules.items():
        world.add(world.outside, name)
        (world.outside / name).write_text(text)
    with world.guard() as guard:
        child = guard.start("guarded", world.env)
        code = f"import sys; sys.path.insert(0, {str(world.outside)!r}); import tensorflow, cv2, time\n"
        child.stdin.write(f"{code}print(flush=True); time.sleep(120)".encode())
        child.stdin.close()
        assert child.stdout.readline()
        missing = {name.removeprefix("tensorflow.python.") for name in guard.unpatched()}
    assert {"cv2.imwrite", "ops.gen_summary_ops.create_summary_file_writer", "ops.gen_io_ops"} <= missing
    assert not {"cv2.imread", "ops.gen_lookup_ops.initialize_table_from_text_file_v2"} & missing
