"""Databases name further files from within, where no path passes through Python."""

import h5py
import pytest

from tpuready.guard import refusals


def test_databases_leave_no_trace(world, by_default):
    with h5py.File(world.outside / "run.h5", "w") as run:
        run["loss"] = [0]
    before = world.snapshot()
    assert world.run(world.program("databases.py")) == "done"
    assert world.snapshot() == before


def test_the_store_under_orbax_leaves_no_trace(world, views):
    before = world.snapshot()
    code = f"""
import tensorstore as ts
folder = {(world.outside / "tree").as_posix()!r} + "/"
store = ts.KvStore.open("file://" + folder).result()
assert store["inner/a.txt"] == b"original"
store["inner/a.txt"] = b"new"
spec = ts.Spec({{"driver": "zarr", "kvstore": {{"driver": "file", "path": folder + "weights"}}}})
ts.open(spec, create=True, dtype=ts.int8, shape=[2]).result().write(1).result()
print(open(folder + "inner/a.txt").read(), open(folder + "weights/.zarray").read(1))
"""
    assert world.run(code) == "new {"
    assert world.snapshot() == before


@pytest.mark.parametrize("statement", ["attach ? as other", "vacuum into ?"])
def test_a_file_that_a_statement_names_is_denied(world, landlock, statement):
    before = world.snapshot()
    code = f"import sqlite3; sqlite3.connect(':memory:').execute({statement!r}, [{str(world.outside / 'new.db')!r}])"
    assert world.refusal(code) == refusals.WRITE
    assert world.snapshot() == before
