"""Changes real databases in every way that SQLite, dbm and HDF5 have of naming a file, and reads the changes back."""

import os
import shelve
import sqlite3
from pathlib import Path

import h5py

outside = Path(os.environ["OUTSIDE"])
runs = str(outside / "runs.db")


def rows(path):
    return sqlite3.connect(path).execute("select count(*) from runs").fetchone()[0]


class Subclass(sqlite3.Connection):
    pass


attachments = [
    (f"ATTACH '{runs}' AS other", ()),
    (f'/* attach */ attach\ndatabase "{runs}" as other; -- as', ()),
    ("\ufeffATTACH ? AS other", (runs,)),
    ("ATTACH :folder || CAST('runs.db' AS TEXT) AS other", {"folder": str(outside) + os.sep}),
    (f"ATTACH'{Path(runs).as_uri()}?mode=rw'AS other", ()),
    ("ATTACH 'link/runs.db' AS other", ()),
]
for statement, values in attachments:
    for connection in (sqlite3.connect(":memory:", uri=True), Subclass(":memory:", uri=True)):
        path = "link/runs.db" if "link/" in statement else runs
        before = rows(path)
        (connection.cursor() if isinstance(connection, Subclass) else connection).execute(statement, values)
        with connection:
            connection.execute("insert into other.runs values (1)")
        assert rows(path) == before + 1, statement

connection = sqlite3.Connection(outside / "runs.db")
connection.executescript(
    f"vacuum; attach '{outside / 'new.db'}' as new; create table new.runs (loss); delete from runs"
)
assert rows(runs) == rows(outside / "new.db") == 0
connection.execute(f"VACUUM INTO '{outside / 'first.db'}'")
connection.execute("select 1").execute("vacuum main into ?", (str(outside / "second.db"),))
assert rows(outside / "first.db") == rows(outside / "second.db") == 0
assert connection.execute("select 'attach x as y; vacuum into z'").fetchone() == ("attach x as y; vacuum into z",)
connection.execute("pragma journal_mode = wal")
connection.execute("attach ':memory:' as spare")
sqlite3.connect(":memory:").deserialize(sqlite3.connect(outside / "first.db").serialize())

with shelve.open(str(outside / "shelf")) as shelf:
    shelf["loss"] = 1
with shelve.open(str(outside / "shelf")) as shelf:
    assert shelf["loss"] == 1

with h5py.File("index.h5", "w") as index:
    index["group/run"] = h5py.ExternalLink(str(outside / "run.h5"), "/")
    index["group/run/loss"][0] = 7
    index["/group"]["run"].attrs["best"] = True
with h5py.File(outside / "run.h5") as run:
    assert run["loss"][0] == 7 and run.attrs["best"]
print("done")
