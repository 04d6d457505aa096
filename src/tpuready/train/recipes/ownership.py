"""Which files of a run folder the command may replace: those that it wrote, and that have not been changed since."""

import hashlib
import itertools
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tpuready.records.errors import UsageError
from tpuready.train.images.messages import some, warn
from tpuready.train.training.checkpoints import Checkpoints
from tpuready.train.training.files import replacing

_UNKNOWN = "unknown"


class OwnFiles:
    """The files in `folder` by their digests, which are listed beside the checkpoints."""

    def __init__(self, folder: Path, checkpoints: Checkpoints, names: Iterable[str]) -> None:
        self._folder = folder
        self._list = checkpoints.folder / "written.json"
        self._digests: dict[str, list[str]] = {}
        if os.path.lexists(self._list):
            self._digests = _read(self._list)
        elif checkpoints.newest_step() >= 0:  # A run without a list may or may not have written what is there.
            self._digests = {name: [_UNKNOWN] for name in names if (folder / name).is_file()}

    def require(self, names: Iterable[str]) -> None:
        """Refuse if any of these files is there and may not be replaced."""
        if foreign := [name for name in names if not self._is_free(name)]:
            raise UsageError(
                f"{self._folder} holds {some(foreign)}, which this run did not write or which changed since; "
                f"move {'it' if len(foreign) == 1 else 'them'} away, or use another folder"
            )

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """Yield a temporary name for a new version of a file, and then move that into its place."""
        path = self._folder / name
        with replacing(path) as partial:
            yield partial
            new, old = _digest(partial), _digest(path)
            if old is not None and old != new:
                self.require([name])
                if self._digests[name] == [_UNKNOWN] and not partial.read_bytes().startswith(path.read_bytes()):
                    self._set_aside(path)
            # Both, so that a stop before or after the move leaves a file that is known.
            self._record(name, [digest for digest in (old, new) if digest])
        self._record(name, [str(new)])

    def _is_free(self, name: str) -> bool:
        known = self._digests.get(name, [])
        return known == [_UNKNOWN] or (digest := _digest(self._folder / name)) is None or digest in known

    def _set_aside(self, path: Path) -> None:
        names = (path.with_stem(f"{path.stem}-earlier{number or ''}") for number in itertools.count())
        kept = path.rename(next(name for name in names if not os.path.lexists(name)))
        warn(f"the run has no record of having written {path}, so that file is kept as {kept.name}")

    def _record(self, name: str, digests: list[str]) -> None:
        self._digests[name] = digests
        self._list.parent.mkdir(exist_ok=True)
        with replacing(self._list) as partial:
            partial.write_text(json.dumps({"format": 1, "sha256": self._digests}, indent=2) + "\n")


def _read(path: Path) -> dict[str, list[str]]:
    try:
        return {name: list(digests) for name, digests in json.loads(path.read_text())["sha256"].items()}
    except (ValueError, LookupError, TypeError, AttributeError):
        raise UsageError(f"{path} is not a run's list of its files; move it away, or use another folder") from None


def _digest(path: Path) -> str | None:
    """Return a file's digest, None if nothing has its name, or "" for a link or a folder, which no run writes."""
    if path.is_symlink() or not path.is_file():
        return "" if os.path.lexists(path) else None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
