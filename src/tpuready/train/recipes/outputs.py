"""The files of a run folder. Each is replaced whole, so a killed run leaves none half written."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tpuready.records.errors import UsageError
from tpuready.train.images.preview import contact_sheet
from tpuready.train.training.files import replacing

FORMAT = 1
History = Mapping[str, Sequence[float]]


def ordered(history: History) -> list[str]:
    """Return the logged names, training before validation and each loss first."""
    return sorted(history, key=lambda name: (name.startswith("val_"), not name.endswith("loss"), name))


class RunFolder:
    """The folder given as `--out`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoints = path / "checkpoints"
        self._settings = path / "run.json"

    def saved_settings(self) -> dict[str, Any]:
        """Return what `run.json` says of a run that has a checkpoint; refuse a folder that no run could go on in."""
        if not any(self.checkpoints.glob("step-*.npz")):
            if (self.path / "model.keras").exists():
                raise UsageError(f"{self.path} holds a model.keras but no checkpoint to go on from; use another folder")
            return {}
        saved = self._read_settings()
        if (found := saved.get("format", FORMAT)) not in range(1, FORMAT + 1):
            raise UsageError(f"{self._settings} has format {found}, but this tpuready reads up to {FORMAT}; upgrade")
        return saved

    def begin(self, settings: Mapping[str, Any]) -> None:
        """Record the settings of a run that its checkpoints, if it has any, have accepted."""
        wanted = {"format": FORMAT, **settings}
        if self._read_settings() != wanted:
            self.path.mkdir(parents=True, exist_ok=True)
            self._write(self._settings.name, json.dumps(wanted, indent=2) + "\n")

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
        with replacing(self.path / "curves.png") as partial:
            figure.savefig(partial, dpi=110)

    def write_picture(self, name: str, images: Any, captions: Sequence[str]) -> None:
        """Save `images` (count, height, width, channels) in [0, 1] as a grid."""
        sheet = contact_sheet(list(np.rint(np.clip(images, 0, 1) * 255).astype(np.uint8)), captions)
        with replacing(self.path / name) as partial:
            sheet.save(partial)

    def write_model(self, name: str, model: Any) -> None:
        """Save a Keras model."""
        with replacing(self.path / name) as partial:
            model.save(partial)

    def write_classes(self, names: Sequence[str]) -> None:
        """Save the class names in the order of the classifier's outputs."""
        self._write("classes.json", json.dumps(list(names)) + "\n")

    def _read_settings(self) -> dict[str, Any]:
        try:
            saved = json.loads(self._settings.read_text())
        except (OSError, ValueError):
            return {}  # The checkpoint holds the settings too, only under less familiar names.
        return saved if isinstance(saved, dict) else {}

    def _write(self, name: str, text: str) -> None:
        with replacing(self.path / name) as partial:
            partial.write_text(text)
