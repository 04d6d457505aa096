"""Which images are held out for validation."""

import hashlib
import os
from collections import Counter
from collections.abc import Sequence

import numpy as np

from tpuready.records.errors import UsageError
from tpuready.records.units import counted
from tpuready.train.images.decode import Array


def hold_out(
    names: Sequence[str], labels: Array, fraction: float, seed: int, copies: Sequence[Sequence[str]] = ()
) -> Array:
    """Mark about `fraction` of every class for validation, as (n,) booleans, and leave each an image to train on.

    The names in each group of `copies` get the same mark. Stored runs rebuild their split with this function, so its
    result for given arguments must never change.
    """
    sizes = np.bincount(labels)
    quotas = _quotas(sizes, fraction).tolist()
    class_of, left = labels.tolist(), sizes.tolist()
    owed = quotas.copy()
    held = np.zeros(len(names), bool)

    def take(picture: list[int], counts: Counter[int]) -> None:
        if all(count < left[label] for label, count in counts.items()):
            held[picture] = True
            for label, count in counts.items():
                left[label] -= count
                owed[label] -= count

    pictures = [(picture, Counter(class_of[row] for row in picture)) for picture in _ranked(names, seed, copies)]
    for picture, counts in pictures:
        if sum(abs(owed[label] - count) - abs(owed[label]) for label, count in counts.items()) < 0:
            take(picture, counts)
    # A class whose pictures all have more copies than its quota gives the one with the fewest.
    pictures.sort(key=lambda pair: len(pair[0]))
    for picture, counts in pictures:
        if any(0 < quotas[label] == owed[label] for label in counts):
            take(picture, counts)
    for picture, counts in pictures:  # failing that, any class gives one
        if held.any():
            break
        take(picture, counts)
    if not held.any():
        raise UsageError(
            f"cannot split {counted(len(names), 'image')}: they are copies of {counted(len(pictures), 'picture')}, "
            "and none can be held out with all its copies; add other pictures, or train without validation"
        )
    return held


def _quotas(sizes: Array, fraction: float) -> Array:
    """Return how many images each class should give."""
    spare = np.maximum(sizes - 1, 0)
    if not spare.any():
        raise UsageError(f"cannot split {counted(int(sizes.sum()), 'image')}: no class has more than one")
    quotas = np.minimum((sizes * fraction).astype(int), spare)
    # Rounding each class by itself could miss the total by far when classes are many and small.
    owed = max(1, round(int(sizes.sum()) * fraction)) - quotas.sum()
    neediest = np.argsort(quotas - sizes * fraction, kind="stable")
    quotas[neediest[(quotas < spare)[neediest]][:owed]] += 1
    return quotas


def _ranked(names: Sequence[str], seed: int, copies: Sequence[Sequence[str]]) -> list[list[int]]:
    """Return the rows of each picture, ordered by a hash of its name, so that new files move few old ones."""
    first_name = {name: group[0] for group in copies for name in group}
    rows: dict[str, list[int]] = {}
    for row, name in enumerate(names):
        rows.setdefault(first_name.get(name, name), []).append(row)
    ranks = {name: hashlib.sha256(b"%d " % seed + os.fsencode(name)).hexdigest()[:16] for name in rows}
    return [rows[name] for name in sorted(rows, key=ranks.__getitem__)]
