"""The files of a run folder. Each is replaced whole, so a killed run leaves none half written."""

import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tpuready.records.errors import UsageError
from tpuready.train.images.preview import contact_sheet
from tpuready.train.recipes.ownership import OwnFiles
from tpuready.train.training.checkpoints import Checkpoint, Checkpoints

FORMAT = 1
History = Mapping[str, Sequence[float]]


class Results(NamedTuple):
    """The files that one kind of run writes at its end, beside the curves."""

    models: tuple[str, ...]
    picture: str
    classes: str | None = None


RESULTS = {
    "classifier": Results(("model.keras",), "predictions.png", "classes.json"),
    "autoencoder": Results(("model.keras",), "reconstructions.png"),
    "vae": Results(("model.keras", "encoder.keras"), "samples.png"),
    "gan": Results(("model.keras", "discriminator.keras"), "samples.png"),
}


def ordered(history: History) -> list[str]:
    """Return the logged names, training before validation and each loss first."""
    return sorted(history, key=lambda name: (name.startswith("val_"), not name.endswith("loss"), name))


class RunFolder:
    """The folder given as `--out`."""

    def __init__(self, path: Path, settings: Mapping[str, Any]) -> None:
        self.path = path
        self.checkpoints = Checkpoints(path / "checkpoints", dict(settings))
        self.results = RESULTS[settings["kind"]]
        self._settings = {"format": FORMAT, **settings}
        models, picture, classes = self.results
        self._names = ["run.json", "metrics.jsonl", "curves.png", *models, picture, *([classes] if classes else [])]

    @cached_property
    def _own(self) -> OwnFiles:
        return OwnFiles(self.path, self.checkpoints, self._names)

    def stored_run(self) -> Checkpoint | None:
        """Return the manifest of the run to go on with, if any; refuse a folder that this run may not write to."""
        has_run, written = self.checkpoints.newest_step() >= 0, self.written_settings()
        if has_run and (found := written.get("format", FORMAT)) not in range(1, FORMAT + 1):
            raise UsageError(
                f"{self.path / 'run.json'} has format {found}, but this tpuready reads up to {FORMAT}; upgrade"
            )
        if not has_run and (self.path / "model.keras").exists():
            raise UsageError(f"{self.path} holds a model.keras but no checkpoint to go on from; use another folder")
        self._own.require(name for name in self._names if name != "run.json" or written != self._settings)
        return self.checkpoints.manifest()

    def written_settings(self) -> dict[str, Any]:
        """Return what `run.json` says."""
        try:
            saved = json.loads((self.path / "run.json").read_text())
        except (OSError, ValueError):
            return {}
        return saved if isinstance(saved, dict) else {}

    def write_settings(self) -> None:
        """Record the settings for the user, once the checkpoints, if there are any, have accepted them."""
        self._write("run.json", json.dumps(self._settings, indent=2) + "\n")

    def write_metrics(self, history: History) -> None:
        """Write a line for each epoch, counted from 1."""
        epochs = range(len(history["loss"]))
        lines = [
            json.dumps({"epoch": at + 1} | {name: history[name][at] for name in ordered(history)}) for at in epochs
        ]
        self._write("metrics.jsonl", "".join(f"{line}\n" for line in lines))

    def write_curves(self, history: History) -> None:
        """Plot each logged value over the epochs, with its validation twin."""
        from matplotlib.figure import Figure
        from matplotlib.ticker import MaxNLocator

        names = [name for name in ordered(history) if not name.startswith("val_")]
        figure = Figure(figsize=(4.2 * len(names), 3.4), layout="constrained")
        for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
            for key, label in ((name, "training"), (f"val_{name}", "validation")):
                if key in history:
                    axes.plot(range(1, len(history[key]) + 1), history[key], marker=".", label=label)
            axes.set(title=name, xlabel="epoch")
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
            axes.grid(alpha=0.3)
            axes.legend()
        with self._own.writing("curves.png") as partial:
            figure.savefig(partial, dpi=110)

    def write_picture(self, images: Any, captions: Sequence[str]) -> None:
        """Save `images` (count, height, width, channels) in [0, 1] as a grid."""
        sheet = contact_sheet(list(np.rint(np.clip(images, 0, 1) * 255).astype(np.uint8)), captions)
        with self._own.writing(self.results.picture) as partial:
            sheet.save(partial)

    def write_models(self, models: Sequence[Any]) -> None:
        """Save the Keras models."""
        for name, model in zip(self.results.models, models, strict=True):
            with self._own.writing(name) as partial:
                model.save(partial)

    def write_classes(self, names: Sequence[str]) -> None:
        """Save the class names in the order of the classifier's outputs."""
        if self.results.classes is not None:
            self._write(self.results.classes, json.dumps(list(names)) + "\n")

    def _write(self, name: str, text: str) -> None:
        with self._own.writing(name) as partial:
            partial.write_text(text)
