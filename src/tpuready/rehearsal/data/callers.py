"""Whether the program itself asks for a file. A library that looks for one of its own must find none."""

import sys

from tpuready.records.location import Location
from tpuready.rehearsal import frames
from tpuready.rehearsal.session import Session

# The modules that only pass on a program's request.
_GO_BETWEEN = (
    *("tpuready.", "glob.", "os.", "pathlib.", "codecs.", "gzip.", "shutil.", "zipfile.", "tarfile.", "urllib."),
    *("requests.", "numpy.", "jax._src.numpy.", "pandas.", "PIL.", "imageio.", "skimage.io.", "matplotlib.image."),
    *("matplotlib.pyplot.", "keras.src.utils.", "tf_keras.src.utils.", "keras.src.legacy.preprocessing.", "wget."),
    *("tf_keras.src.preprocessing.", "torchvision.datasets.folder.", "etils.epath.", "tensorflow.python.lib.io."),
    *("tensorflow.python.util.", "tensorflow.python.autograph.", "tensorflow.python.ops.gen_io_ops."),
    *("tensorflow.python.data.ops.dataset_ops.", "tensorflow.python.platform.gfile."),
)
_EXPECTS_NO_FILE: set[str | None] = {"FileNotFoundError", "OSError", "IOError"}


def user(session: Session) -> Location | None:
    """Return the user's line that makes the current call, unless a library makes it for a purpose of its own."""
    for frame in frames.outwards(sys._getframe()):
        if place := session.code.locate(frame):
            return place
        if not f"{frames.module_of(frame)}.".startswith(_GO_BETWEEN):
            break
    return None


def is_user(session: Session) -> bool:
    """Say whether the current call is the user's."""
    return user(session) is not None


def allows_for_no_file(session: Session) -> bool:
    """Say whether the user's current line is in a `try` that expects a file to be missing."""
    place = user(session)
    return place is not None and frames.is_caught(session.code.tree_at(place), place.line, _EXPECTS_NO_FILE)
