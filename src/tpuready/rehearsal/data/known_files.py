"""The files in `datasets.toml` that programs download, each in its real format."""

import gzip
import io
import json
import pickle
import struct
import tarfile
import zipfile
from typing import Any

import numpy as np

from tpuready.rehearsal.data import generate, schema, sizes
from tpuready.rehearsal.session import Session


def make(session: Session, row: dict[str, Any]) -> bytes:
    """Return the content of the file that a row describes."""
    match row["format"]:
        case "npz":
            arrays = {name: _array(session, row, *source.split("/")) for name, source in row["arrays"].items()}
            np.savez(file := io.BytesIO(), **arrays)  # type: ignore[arg-type]
            return file.getvalue()
        case "idx":
            values = _array(session, row, *row["array"].split("/"))
            header = struct.pack(f">{values.ndim + 1}I", 0x800 + values.ndim, *values.shape)
            return gzip.compress(header + values.tobytes(), compresslevel=0)
        case "pickles":
            batches = {count: _batch(session, row, count) for count in set(row["members"].values())}
            return packed({name: batches[count] for name, count in row["members"].items()}, is_zip=False)
        case "words":
            return json.dumps({word: number for number, word in enumerate(generate.words(row["count"]), 1)}).encode()
        case "classes":
            return json.dumps({number: [f"n{number:08}", f"class_{number}"] for number in range(row["count"])}).encode()
    count = sizes.rows(session, row["count"], batches=0)
    lines = generate.sentences(session, count)
    if row["format"] == "pairs":
        return packed({row["member"]: "".join(f"{line}\t{line}\n" for line in lines).encode()}, row["zip"])
    contents = [line.encode() for line in lines]
    if row["suffix"] == ".jpg":
        contents = generate.values(session, schema.Field("", "image"), count)
    members = {f"{folder}/{n}{row['suffix']}": each for folder in row["folders"] for n, each in enumerate(contents)}
    return packed(members, row["zip"])


def _dataset(row: dict[str, Any]) -> schema.Dataset:
    dataset = schema.find("keras", row["set"])
    assert dataset
    return dataset


def _array(session: Session, row: dict[str, Any], split: str, name: str) -> np.ndarray:
    dataset = _dataset(row)
    field, count = next(each for each in dataset.fields if each.name == name), dataset.splits[split]
    if field.kind in ("text", "document"):
        return _sequences(session, count, row["longest"], row["vocabulary"])
    values = generate.array(session, field, count)
    if field.kind == "label":
        return values.astype(row["label_type"])
    return values[..., 0] if field.kind == "image" and values.shape[-1] == 1 else values


def _batch(session: Session, row: dict[str, Any], count: int) -> bytes:
    image, *labels = _dataset(row).fields
    planes = generate.array(session, image, count).transpose(0, 3, 1, 2).reshape(count, -1)
    batch = {field.name.encode(): generate.values(session, field, count) for field in labels}
    return pickle.dumps({b"data": planes, **batch}, protocol=4)


def _sequences(session: Session, count: int, longest: int, vocabulary: int) -> np.ndarray:
    """Return lists of word numbers. Most are shorter than the real ones, since Keras loops over every word."""
    random = generate.random(session)
    lengths = [longest, *random.integers(10, 50, count - 1)]
    numbers = (random.zipf(1.2, sum(lengths)) - 1) % vocabulary + 1
    numbers[0] = vocabulary
    sequences = np.empty(count, object)
    sequences[:] = [part.tolist() for part in np.split(numbers, np.cumsum(lengths)[:-1])]
    return sequences


def packed(members: dict[str, bytes], is_zip: bool) -> bytes:
    """Return an archive."""
    file = io.BytesIO()
    if is_zip:
        with zipfile.ZipFile(file, "w") as zipped:
            for name, data in members.items():
                zipped.writestr(name, data)
        return file.getvalue()
    with tarfile.open(fileobj=file, mode="w:gz", compresslevel=0) as archive:
        for name, data in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return file.getvalue()
