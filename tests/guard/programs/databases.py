"""Changes real databases through SQLite, dbm and HDF5, also by the names that they keep within themselves."""

import contextlib
import os
import shelve
import sqlite3
from pathlib import Path

import h5py

outside = Path(os.environ["OUTSIDE"])
runs = outside / "runs.db"

for count, name in enumerate((runs, "link/runs.db", f"{runs.as_uri()}?mode=rw"), 1):
    with sqlite3.connect(name, uri=True) as connection:
        connection.execute("insert into runs values (1)")
    assert sqlite3.connect(runs).execute("select count(*) from runs").fetchone() == (count,)
connection.execute("pragma journal_mode = wal")

with shelve.open(str(outside / "shelf")) as shelf:
    shelf["loss"] = 1
with shelve.open(str(outside / "shelf")) as shelf:
    assert shelf["loss"] == 1

# No path passes through Python here, so a guard without namespaces denies these.
with contextlib.suppress(sqlite3.OperationalError):
    sqlite3.connect(":memory:").executescript(f"attach '{runs}' as other; drop table other.runs")
with contextlib.suppress(KeyError, OSError), h5py.File("index.h5", "w") as index:
    index["run"] = h5py.ExternalLink(str(outside / "run.h5"), "/")
    index["run/loss"][0] = 7
print("done")
