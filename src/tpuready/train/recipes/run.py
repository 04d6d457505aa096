"""One run of `tpuready train`, from a folder of images to a folder of results."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any

from tpuready.records.errors import UsageError
from tpuready.report.layout import visible
from tpuready.train.images import Augment, ImageFolder
from tpuready.train.images.arguments import number, one_of, whole
from tpuready.train.images.messages import FolderError, warn
from tpuready.train.recipes.outputs import RESULTS, RunFolder, ordered
from tpuready.train.recipes.resuming import resumed, stored_classes
from tpuready.train.recipes.samples import sample_images
from tpuready.train.training.checkpoints import Checkpoint
from tpuready.train.training.files import locked
from tpuready.train.training.hardware import BACKENDS, cluster_options, connect
from tpuready.train.training.hosts import keeper_of, on_host

_SHOWN_REASONS = 20


@dataclass(frozen=True)
class Settings:
    """What must stay the same for a run to go on."""

    kind: str
    size: int
    batch_size: int
    validation: float
    color: str
    seed: int
    backend: str
    augment: Augment

    def __post_init__(self) -> None:
        one_of("KIND", self.kind, list(RESULTS))
        one_of("--backend", self.backend, BACKENDS)
        whole("--size", self.size, 8)
        whole("--batch-size", self.batch_size, 1)
        number("--validation", self.validation, 1)
        if whole("--seed", self.seed) >= 2**31:
            raise UsageError(f"--seed must be below {2**31}")


def train(
    settings: Settings,
    images: Path | None,
    out: Path,
    *,
    epochs: int,
    checkpoint_every: int,
    devices: int | None = None,
    require: str | None = None,
    skip_damaged: bool = False,
    classes: Sequence[str] | None = None,
) -> str | None:
    """Train, or go on training, and write the results; return a line about them, or None on a host that does not."""
    whole("--epochs", epochs, 1)
    whole("--checkpoint-every", checkpoint_every, 1)
    if classes and settings.kind != "classifier":
        raise UsageError("--classes is for a classifier; any other kind reads every image")
    if out.exists() and not out.is_dir():
        raise UsageError(f"{out} is not a folder")
    if images is not None and out.resolve().is_relative_to(images.resolve()):
        raise UsageError("--out must lie outside the image folder, or its pictures would become training data")
    run = RunFolder(out, asdict(settings))
    start = cache(lambda: connect(require, devices=devices, backend=settings.backend))
    with ExitStack() as stack:

        def claim() -> Checkpoint | None:
            stack.enter_context(locked(out))
            return run.stored_run()

        # Which of several hosts writes is known only once they have connected. A single one locks before all else.
        if cluster_options(None, None, None) is None:
            keeper, stored = 0, claim()
        else:
            keeper = keeper_of(start(), run.checkpoints.newest_step())
            stored = on_host(start(), keeper, claim)
        try:
            training, validation = _open(settings, images, skip_damaged, classes)
        except FolderError:
            if classes or not (begun := stored_classes(stored)):
                raise
            training, validation = _open(settings, images, skip_damaged, begun)  # the run has settled the layout
        if stored is not None:
            training, validation = resumed(run, stored, asdict(settings), training, validation)
        return _fit(settings, run, training, validation, epochs, checkpoint_every, writes=start().host == keeper)


def _fit(
    settings: Settings,
    run: RunFolder,
    training: ImageFolder,
    validation: ImageFolder | None,
    epochs: int,
    checkpoint_every: int,
    *,
    writes: bool,
) -> str | None:
    import keras  # Only now: `connect` has chosen the backend, and wrong usage has been refused without the wait.

    from tpuready.train.recipes.kinds import RECIPES, SHOWN
    from tpuready.train.recipes.recording import Recorder

    keras.utils.set_random_seed(settings.seed)
    recipe = RECIPES[settings.kind](training, settings.seed)
    record = Recorder(run if writes else None)
    recipe.trainer.fit(
        training,
        epochs=epochs,
        validation_data=validation,
        callbacks=[record],
        checkpoints=run.checkpoints,
        checkpoint_every=checkpoint_every,
    )
    shown = next((validation or training).replace(batch_size=SHOWN, shuffle=True, augment=None).batches())
    picture = recipe.draw(shown.images[shown.mask], None if shown.labels is None else shown.labels[shown.mask])
    if not writes:
        return None
    run.write_metrics(record.history)
    run.write_curves(record.history)
    run.write_picture(*picture)
    run.write_classes(training.class_names)
    run.write_models(recipe.saved)
    last = ", ".join(f"{name} {record.history[name][-1]:.4g}" for name in ordered(record.history))
    written = f"{', '.join(run.results.models)}, metrics.jsonl, curves.png and {run.results.picture}"
    return f"{last}\nwrote {written} to {visible(str(run.path))}"


def _open(
    settings: Settings, images: Path | None, skip_damaged: bool, classes: Sequence[str] | None
) -> tuple[ImageFolder, Any]:
    """Return the training images, and the validation images or None."""
    classifies = settings.kind == "classifier"
    folder = ImageFolder(
        images or sample_images(size=settings.size),
        size=settings.size,
        batch_size=settings.batch_size,
        seed=settings.seed,
        augment=None if settings.augment == Augment() else settings.augment,
        color=settings.color,
        classes=classes,
        labelled=classifies,
        skip_damaged=skip_damaged,
    )
    for reason in list(folder.skipped.values())[:_SHOWN_REASONS]:
        warn(reason)
    if classifies and len(folder.class_names) < 2:
        raise UsageError(f"a classifier needs a subfolder of images for each of at least two classes in {images}")
    return folder.split(settings.validation, seed=settings.seed) if settings.validation else (folder, None)
