"""`flow_from_dataframe`: file names and targets from the columns of a pandas table."""

import os
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np

from tpuready.compat.files import FileIterator
from tpuready.records.errors import UsageError
from tpuready.train.images.arguments import one_of
from tpuready.train.images.formats import foreign_files
from tpuready.train.images.messages import FolderError, some, warn

_CLASS_MODES = ("categorical", "binary", "sparse")


class ColumnTypeError(UsageError, TypeError):
    """A column holds values of the wrong type, for which the original raises TypeError."""


class DataFrameIterator(FileIterator):
    """Batches from a table with a row for each image."""

    def _load(
        self,
        table: Any,
        directory: str | os.PathLike[str] | None,
        columns: tuple[Any, Any, Any],
        classes: Sequence[str] | None,
        class_mode: str | None,
        validate: bool,
    ) -> Self:
        x_col, y_col, weight_col = columns
        if isinstance(y_col, Iterable) and not isinstance(y_col, str | tuple):  # a tuple names one nested column
            y_col = list(y_col)
        self.directory, self.class_mode = directory or "", class_mode
        names = [] if classes is None else list(dict.fromkeys(classes))
        _check(table, (x_col, y_col, weight_col), names, class_mode)
        if validate:
            table = table.iloc[self._existing(table[x_col].tolist())]
        if class_mode in _CLASS_MODES:
            table, labels = self._classify(table, y_col, names)
        part = self._subset_of(len(table))
        kept = self._open(self.directory, table[x_col].tolist()[part])
        table = table.iloc[part].iloc[kept]

        found = f"Found {self.samples} {'validated' if validate else 'non-validated'} image filenames"
        if class_mode in _CLASS_MODES:
            self.classes = [labels[part.start + row] for row in kept]
            found += f" belonging to {len(self.class_indices)} classes"
        elif class_mode == "raw":
            self._targets = table[y_col].to_numpy()
        elif class_mode == "multi_output":
            self._targets = [np.array(table[column].tolist()) for column in y_col]
        if class_mode in ("raw", "multi_output"):
            _warn_of_empty_targets(table, x_col, y_col if isinstance(y_col, list) else [y_col])
        if weight_col:
            self._sample_weight = _weights(table, x_col, weight_col)
        print(found + ".")
        return self

    def _existing(self, filenames: list[str]) -> list[int]:
        """Return the rows that name an image file, and warn of the others."""
        paths = [os.path.join(self.directory, name) for name in filenames]
        valid = [path.lower().endswith(self.white_list_formats) and os.path.isfile(path) for path in paths]
        invalid = [path for path, is_valid in zip(paths, valid, strict=True) if not is_valid]
        foreign = foreign_files("", invalid)
        if foreign and not any(valid):
            raise FolderError(f"no row names a PNG, JPEG, BMP, PPM or TIFF file: {foreign}")
        if not any(valid):
            raise FolderError(
                f"no row names a PNG, JPEG, BMP, PPM or TIFF file ({some(invalid) or 'the table is empty'}); "
                "names must include the suffix, and be absolute or relative to `directory`"
            )
        if invalid:
            warn(f"left out {len(invalid)} invalid image filename(s): {some(invalid)}", stacklevel=4)
        if foreign:
            warn(foreign, stacklevel=4)
        return np.flatnonzero(valid).tolist()

    def _classify(self, table: Any, y_col: Any, names: list[str]) -> tuple[Any, list[Any]]:
        """Number the classes, and return the rows that have one, each with its class or list of classes."""
        cells = table[y_col].tolist()
        tags = [[cell] if isinstance(cell, str) else cell for cell in cells]
        self.class_indices = {name: at for at, name in enumerate(names or sorted(set().union(*tags)))}
        numbers = [[self.class_indices[tag] for tag in row if tag in self.class_indices] for row in tags]
        rows = [row for row, found in enumerate(numbers) if found or not names]
        return table.iloc[rows], [numbers[row][0] if isinstance(cells[row], str) else numbers[row] for row in rows]


def _weights(table: Any, x_col: Any, weight_col: Any) -> Any:
    """Return the weights. One NaN among them would turn the whole model into NaN at its first step."""
    weights = table[weight_col].to_numpy()
    if files := table[x_col][~np.isfinite(weights.astype(float))].tolist():
        raise FolderError(
            f"column {weight_col!r} is empty, NaN or infinite for {some(files)}, but weights must be finite numbers; "
            "fill those cells, or drop their rows"
        )
    return weights


def _warn_of_empty_targets(table: Any, x_col: Any, columns: list[Any]) -> None:
    # Not an error, because some losses read NaN as "no label".
    for column in columns:
        if files := table[x_col][table[column].isna().to_numpy()].tolist():
            warn(f"column {column!r} is empty or NaN for {some(files)}, which makes most losses NaN", stacklevel=4)


def _check(table: Any, columns: tuple[Any, Any, Any], classes: list[str], class_mode: str | None) -> None:
    x_col, y_col, weight_col = columns
    one_of("class_mode", class_mode, (*_CLASS_MODES, "input", "multi_output", "raw", None))
    if class_mode == "multi_output" and not isinstance(y_col, list):
        raise ColumnTypeError(f'class_mode="multi_output" needs a list of columns as y_col, not {y_col!r}')
    if class_mode in _CLASS_MODES and isinstance(y_col, list):
        raise ColumnTypeError(f'class_mode="{class_mode}" needs one column as y_col; for several, use "raw"')
    targets = [] if class_mode in ("input", None) else y_col if isinstance(y_col, list) else [y_col]
    for column in (x_col, *targets, *([weight_col] if weight_col else [])):
        one_of("a column's name", column, table.columns)

    def require(column: Any, types: tuple[type, ...], advice: str) -> None:
        for value in table[column].tolist():
            if not isinstance(value, types):
                raise ColumnTypeError(f"column {column!r} holds {value!r}, but {advice}")

    require(x_col, (str,), "file names must be strings")
    if weight_col:
        require(weight_col, (int, float), "weights must be numbers")
    if class_mode in _CLASS_MODES:
        types = (str, list, tuple) if class_mode == "categorical" else (str,)
        require(y_col, types, f'class_mode="{class_mode}" needs strings; use .astype(str) or class_mode="raw"')
    elif classes:
        warn(f"classes has no effect with class_mode={class_mode!r}", stacklevel=4)
    if class_mode == "binary" and (count := len(classes) or table[y_col].nunique()) != 2:
        raise UsageError(f'class_mode="binary" needs 2 classes, but there are {count}')
