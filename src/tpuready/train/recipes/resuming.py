"""Whether a command may go on with the run in its `--out`. The checkpoints decide; `run.json` words the refusal."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from tpuready.records.errors import UsageError
from tpuready.train.images import ImageFolder
from tpuready.train.recipes.outputs import RunFolder
from tpuready.train.training.checkpoints import Checkpoints
from tpuready.train.training.lost_images import StoredImages, as_begun, stored_images
from tpuready.train.training.settings import require_same

# A checkpoint knows its kind of model only by the name of the loss.
_KIND_OF_LOSS = {
    "SparseCategoricalCrossentropy": "classifier",
    "squared_error": "autoencoder",
    "evidence_bound": "vae",
    "game": "gan",
}


class StoredRun(NamedTuple):
    """What a run folder says of its run."""

    path: Path
    settings: dict[str, Any]
    images: StoredImages


def stored_run(run: RunFolder) -> StoredRun | None:
    """Return the run to go on with, or None if no checkpoint tells of one."""
    settings, checkpoints = run.saved_settings(), Checkpoints(run.checkpoints)
    proven, images = checkpoints.settings(), stored_images(checkpoints)
    if proven is None or images is None:
        return None
    with suppress(KeyError, TypeError):  # The checkpoint of some other program, which the trainer will refuse.
        settings |= {"kind": _KIND_OF_LOSS[proven["loss"]["class"]], "backend": proven["backend"]}
    return StoredRun(run.path, settings, images)


def resumed(
    stored: StoredRun, settings: Mapping[str, Any], training: ImageFolder, validation: ImageFolder | None
) -> tuple[ImageFolder, ImageFolder | None]:
    """Return the training and validation images with which the run goes on, or refuse."""
    require_same(stored.settings, {name: settings[name] for name in ("kind", "backend")}, stored.path)
    training, validation = as_begun(training, validation, stored.images)
    # The fingerprint covers every other setting, so a run goes on even if its `run.json` is another command's.
    if training.fingerprint() == stored.images.fingerprint:
        return training, validation
    require_same(stored.settings, settings, stored.path)
    problem = f"{stored.path} holds a run on other data or with other settings; use those, or another folder"
    if stored.images.inventory is None:
        problem += ". If you deleted an image, put any file back under its name and add --skip-damaged"
    raise UsageError(problem)
