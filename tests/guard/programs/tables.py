"""Saves tables with PyArrow over real files, and reads them back."""

import os

import pandas as pd
import pyarrow as pa
from pyarrow import csv, dataset, feather, parquet

base, table = os.environ["OUTSIDE"] + "/", pa.table({"loss": [1]})
pd.DataFrame({"loss": [2]}).to_parquet(base + "a.parquet")
assert pd.read_parquet(base + "a.parquet").loss[0] == 2
parquet.write_table(table, base + "a.parquet")
feather.write_feather(table, base + "a.feather")
csv.write_csv(table, base + "a.csv")
dataset.write_dataset(table, base + "parts", format="parquet", existing_data_behavior="overwrite_or_ignore")
assert parquet.read_table(base + "a.parquet") == parquet.read_table(base + "parts") == table
assert feather.read_table(base + "a.feather") == csv.read_csv(base + "a.csv") == table
assert pa.ipc.open_file(pa.memory_map(base + "a.feather")).read_all() == table
print("done")
