"""Databases name further files from within, where no path passes through Python."""

import sqlite3

import h5py
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tpuready.guard import refusals
from tpuready.guard.sqlite import with_paths_through


def test_databases_leave_no_trace(world, kind):
    with h5py.File(world.outside / "run.h5", "w") as run:
        run["loss"] = [0]
    before = world.snapshot()
    assert world.run(world.program("databases.py")) == "done"
    assert world.snapshot() == before


def test_the_store_under_orbax_leaves_no_trace(world, views):
    pytest.importorskip("tensorstore")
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
def test_a_statement_that_goes_around_the_redirects_is_refused(world, fallback, statement):
    before = world.snapshot()
    execute = "sqlite3.Cursor.__base__(sqlite3.connect(':memory:')).execute"
    code = f"import sqlite3; {execute}({statement!r}, [{str(world.outside / 'new.db')!r}])"
    assert world.refusal(code) == refusals.WRITE
    assert world.snapshot() == before


gaps = st.sampled_from([" ", "\n", "/* as; ' */", " -- attach 'x' as y\n"])


@given(st.text("ab;'\" -/*()", min_size=1), st.sampled_from("'\""), gaps, st.sampled_from(["", "database"]))
def test_the_function_gets_the_very_name_that_is_attached(name, quote, gap, keyword):
    literal = quote + name.replace(quote, quote * 2) + quote
    script = gap.join(["select 'attach';", "Attach", keyword, literal, "as", "other;", "select 1 as x"])
    names, connection = [], sqlite3.connect(":memory:")
    connection.create_function("seen", 1, lambda path: names.append(path) or ":memory:")
    connection.executescript(with_paths_through("seen", script))
    connection.close()
    assert names == [name]
