"""Checkpoint files: written atomically, versioned, and checked when read."""

import json
import os
import re
import zipfile
from contextlib import AbstractContextManager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tpuready.records.errors import UsageError
from tpuready.train.images.messages import warn
from tpuready.train.training.files import locked, replacing

FORMAT = 2
_KEPT = 2
_MANIFEST = "manifest.json"
_NAME = re.compile(r"step-[0-9]{9,}\.npz")


@dataclass
class Position:
    """How far a run has come: `epoch` whole epochs and `batch` batches of the next, which make `step` steps."""

    epoch: int = 0
    batch: int = 0
    step: int = 0
    stopped: bool = False
    """A callback ended the run."""
    history: list[dict[str, Any]] = field(default_factory=list)
    """The logs of each finished epoch."""


@dataclass
class Checkpoint:
    """Everything that a run needs to go on."""

    settings: dict[str, Any]
    """The run's identity."""
    position: Position
    arrays: dict[str, list[Any]]
    """Lists of arrays by the name of their group."""
    callbacks: dict[str, dict[str, Any]] = field(default_factory=dict)
    format: int = FORMAT


class Checkpoints:
    """The checkpoints of one run, in one folder."""

    def __init__(self, folder: str | os.PathLike[str], command: dict[str, Any] | None = None) -> None:
        """`command` holds the settings of `tpuready train`, to be kept with the rest."""
        self.command = command
        self.folder = Path(folder).expanduser()
        if "://" in os.fspath(folder):
            raise UsageError(f"checkpoints need a local or mounted folder, not {os.fspath(folder)}")
        self._damaged: list[Path] = []

    def claimed(self) -> AbstractContextManager[None]:
        """Create the folder, and keep other runs out of it until the block ends or this process dies."""
        return locked(self.folder)

    def newest_step(self) -> int:
        """Return the step of the newest file, whole or not, or -1."""
        return max(map(_step_of, self._paths()), default=-1)

    def manifest(self) -> Checkpoint | None:
        """Return the newest checkpoint without its arrays, or None; `latest` says what is wrong with a file."""
        for path in reversed(self._paths()):
            with suppress(Exception):
                return read(path, with_arrays=False)
        return None

    def latest(self) -> Checkpoint | None:
        """Return the newest checkpoint that is whole, or None if there are none; this changes no file."""
        self._damaged = []
        for path in reversed(self._paths()):
            try:
                return read(path)
            except UsageError:
                raise
            except Exception as error:  # Damage shows as any of a dozen errors of zipfile, zlib, json and NumPy.
                warn(f"skipping the damaged checkpoint {path}: {error}", stacklevel=2)
                self._damaged.append(path)
        if self._damaged:
            raise UsageError(f"every checkpoint in {self.folder} is damaged; remove them to start again")
        return None

    def save(self, checkpoint: Checkpoint) -> Path:
        """Write a checkpoint, and only then remove old ones."""
        while self._damaged:  # Left in place, they would count among the newest and push out good ones.
            damaged = self._damaged.pop()
            damaged.replace(damaged.with_suffix(".damaged"))
        for partial in self.folder.glob(".partial-step-*"):  # A killed run's, which may take the room for this one.
            partial.unlink()
        path = self.folder / f"step-{checkpoint.position.step:09d}.npz"
        manifest = {
            "format": checkpoint.format,
            "settings": checkpoint.settings,
            "position": asdict(checkpoint.position),
            "arrays": {group: len(arrays) for group, arrays in checkpoint.arrays.items()},
            "callbacks": checkpoint.callbacks,
        }
        with replacing(path) as partial, zipfile.ZipFile(partial, "w") as archive:
            archive.writestr(_MANIFEST, json.dumps(manifest))
            for group, arrays in checkpoint.arrays.items():
                for index, array in enumerate(arrays):
                    with archive.open(f"{group}/{index}.npy", "w", force_zip64=True) as file:
                        np.save(file, _storable(array), allow_pickle=False)
        for old in self._paths()[:-_KEPT]:
            old.unlink()
        return path

    def _paths(self) -> list[Path]:
        """List the checkpoints, and no copy that the user keeps beside them."""
        return sorted((path for path in self.folder.glob("step-*.npz") if _NAME.fullmatch(path.name)), key=_step_of)


def _step_of(path: Path) -> int:
    return int(path.stem.removeprefix("step-"))


def read(path: Path, *, with_arrays: bool = True) -> Checkpoint:
    """Read one checkpoint; the archive's checksums make damage raise."""
    with zipfile.ZipFile(path) as archive:
        manifest = json.loads(archive.read(_MANIFEST))
        if manifest["format"] > FORMAT:
            raise UsageError(f"{path} has format {manifest['format']}, but this tpuready reads up to {FORMAT}; upgrade")

        def load(name: str) -> Any:
            with archive.open(name) as file:
                array = np.lib.format.read_array(file, allow_pickle=False)
                if file.read():  # The checksum is compared only at the end of the member.
                    raise ValueError(f"{name} is longer than its header says")
                return array

        arrays = {
            group: [load(f"{group}/{index}.npy") for index in range(count)]
            for group, count in manifest["arrays"].items()
            if with_arrays
        }
    settings, position = manifest["settings"], Position(**manifest["position"])
    if manifest["format"] == 1:
        settings["images"] = _images_of_format_1(path.parent)
    return Checkpoint(settings, position, arrays, manifest["callbacks"], manifest["format"])


def _images_of_format_1(folder: Path) -> Any:
    """Return the list of images that lies beside checkpoints of format 1, if there is one."""
    try:
        found = json.loads((folder / "images.json").read_text())
        return {name: list(found[name]) for name in ("class_names", "filenames", "skipped")}
    except (OSError, ValueError, LookupError, TypeError):
        return None


def _storable(array: Any) -> Any:
    """Widen bfloat16 and the 8-bit floats, which the .npy format has no name for; nothing is lost."""
    array = np.asarray(array)
    return array.astype(np.float32) if array.dtype.type.__module__.startswith("ml_dtypes") else array
