"""`tpuready train`: train a classifier, an autoencoder, a VAE or a GAN on a folder of images."""

import contextlib
import errno
import os
import sys
import traceback
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from tpuready.cli.output import write
from tpuready.records.errors import UsageError


def train(
    kind: Annotated[str, Argument(metavar="KIND", help="classifier, autoencoder, vae or gan.")],
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the results; the same command resumes there.")],
    folder: Annotated[
        Path | None, Argument(metavar="[FOLDER]", help="Images, in a subfolder for each class. Default: drawn shapes.")
    ] = None,
    classes: Annotated[
        str | None, Option(metavar="NAME,NAME", help="The subfolders that are classes. Default: found from the layout.")
    ] = None,
    size: Annotated[int | None, Option(help="The images' side in pixels. Default: 64, or 32 with no folder.")] = None,
    batch_size: Annotated[int, Option(help="Images in a step, on all cores together.")] = 32,
    epochs: Annotated[int, Option(help="Passes over the images; raise it to train a finished run further.")] = 10,
    validation: Annotated[
        float | None, Option(metavar="FRACTION", help="The part to hold out. Default: 0.2, or 0 for a GAN.")
    ] = None,
    devices: Annotated[int | None, Option(help="Cores to use; virtual ones on a CPU. Default: all.")] = None,
    require: Annotated[str | None, Option(metavar="tpu|gpu|cpu", help="Fail rather than use anything else.")] = None,
    backend: Annotated[
        str | None, Option(metavar="jax|tensorflow", help="Default: KERAS_BACKEND, or else jax.")
    ] = None,
    seed: Annotated[int, Option(help="Fixes the first weights, the split, the order and the augmentation.")] = 0,
    color: Annotated[str, Option(metavar="rgb|grayscale|rgba", help="The images' channels.")] = "rgb",
    rotation: Annotated[float, Option(help="Rotate by up to this many degrees.")] = 0.0,
    shift: Annotated[float, Option(help="Shift by up to this fraction of a side.")] = 0.0,
    shear: Annotated[float, Option(help="Shear by up to this many degrees.")] = 0.0,
    zoom: Annotated[float, Option(help="Zoom in or out by up to this fraction.")] = 0.0,
    horizontal_flip: Annotated[bool, Option("--horizontal-flip", help="Mirror half of the images.")] = False,
    vertical_flip: Annotated[bool, Option("--vertical-flip", help="Flip half of the images upside down.")] = False,
    brightness: Annotated[float, Option(help="Brighten or darken by up to this fraction.")] = 0.0,
    channel_shift: Annotated[float, Option(help="Shift each colour by up to this fraction of its range.")] = 0.0,
    fill: Annotated[str, Option(help="Outside a moved image: nearest, reflect, wrap or constant.")] = "nearest",
    skip_damaged: Annotated[bool, Option("--skip-damaged", help="Leave out images that cannot be read.")] = False,
    checkpoint_every: Annotated[int, Option(metavar="STEPS", help="Save this often, and after each epoch.")] = 1000,
) -> None:
    """Train a classifier, autoencoder, VAE or GAN on a folder of images."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    from tpuready.train.images import Augment
    from tpuready.train.recipes import run

    settings = run.Settings(
        kind=kind,
        size=(64 if folder else 32) if size is None else size,
        batch_size=batch_size,
        validation=(0.0 if kind == "gan" else 0.2) if validation is None else validation,
        color=color,
        seed=seed,
        backend=backend or os.environ.get("KERAS_BACKEND") or "jax",
        augment=Augment(rotation, shift, shear, zoom, horizontal_flip, vertical_flip, brightness, channel_shift, fill),
    )
    with _reporting():
        summary = run.train(
            settings,
            folder,
            out,
            epochs=epochs,
            checkpoint_every=checkpoint_every,
            devices=devices,
            require=require,
            skip_damaged=skip_damaged,
            classes=classes.split(",") if classes else None,
        )
        if summary is not None:
            write(summary)


@contextlib.contextmanager
def _reporting() -> Iterator[None]:
    """Show warnings and failures as lines that are safe for a terminal, and keep exit code 1 for a NaN."""
    from tpuready.report.layout import visible
    from tpuready.train.images.messages import ImageError

    def say(text: str) -> None:
        with contextlib.suppress(OSError):  # The log may lie on the disk that is full.
            print(visible(text), file=sys.stderr)

    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say(f"tpuready: warning: {message}")
            yield
    except FloatingPointError as error:
        say(f"tpuready: training stopped at {error}")
        raise typer.Exit(1) from None
    except ImageError as error:
        raise UsageError(f"{error}. Replace or delete the file, or add --skip-damaged, and run again") from None
    except UsageError as error:
        raise UsageError(visible(str(error))) from None
    except OSError as error:
        say(f"tpuready: {_system_fault(error)}")
        raise typer.Exit(2) from None
    except MemoryError:
        raise UsageError("this machine ran out of memory; try a smaller --size or --batch-size") from None
    except Exception:
        for line in traceback.format_exc().rstrip().split("\n"):
            say(line)
        raise typer.Exit(3) from None


def _system_fault(error: OSError) -> str:
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return (
            f"cannot write {error.filename or 'a file'}: {error.strerror}. "
            "Make room, and the same command goes on from the last checkpoint"
        )
    return f"cannot use {error.filename}: {error.strerror}" if error.filename else str(error)
