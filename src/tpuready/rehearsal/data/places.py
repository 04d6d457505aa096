"""Where outside data lives, and which local folder serves it."""

import ast
import functools
import os
import re
import sys
import tempfile
from collections.abc import Iterator

from tpuready.guard import inside
from tpuready.records.observations import Deviation
from tpuready.rehearsal import channel, frames

BUCKET = "gs://"
# The folders in which Kaggle, Colab and Vertex AI show a user's data, down to the level that one `--map` serves.
_ROOT = re.compile(r"gs://[^/]+|/kaggle/input(?=/|$)|\.\./input(?=/|$)|/content(?=/|$)|/gcs(?=/)|https?://.*(?=/)")
_FOLDERS_OF_SERVICES = ("kaggle_datasets", "kagglehub")

touched = False
"""The program has used a bucket."""


def scratch(*parts: str) -> str:
    """Return a path of the stand-ins' own; the guard discards what is written there."""
    return os.path.join(_scratch_folder(), *parts)


@functools.cache
def _scratch_folder() -> str:
    return inside.original(tempfile.mkdtemp(prefix="tpuready-"))


def routes() -> list[tuple[str, str]]:
    """Return each remote prefix with the folder that serves it, the longest first and all other buckets last."""
    remote = [(source, folder) for source, folder in channel.job.maps if "://" in source]
    return [*sorted(remote, key=lambda route: -len(route[0])), ("gs:/", scratch("buckets"))]


def portable(path: str) -> str:
    """Spell a path as the TPU machine would. On Windows, joining gives backslashes and `abspath` adds a drive."""
    if os.path.sep == "/":
        return path
    drive = os.path.splitdrive(os.path.abspath("/"))[0]
    if drive and path.lower().startswith(drive.lower()):
        path = path[len(drive) :]
    return re.sub(r"\\+", "/", path)


def _absolute(path: str) -> str:
    return portable(path if "://" in path else os.path.normcase(os.path.abspath(path)))


def _is_under(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder + "/")


def map_of(path: str) -> str | None:
    """Return the FROM of the `--map` that serves a path."""
    serving = (source for source, _ in channel.job.maps if _is_under(_absolute(path), _absolute(source)))
    return max(serving, key=len, default=None)


def local(path: str) -> str:
    """Return the local path that serves a bucket or a mapped URL, and any other path as it is."""
    global touched
    if "://" not in path:
        return path
    path = portable(path)
    if path[: len(BUCKET)].lower() == BUCKET:
        touched, path = True, BUCKET + path[len(BUCKET) :]
    return next((folder + path[len(source) :] for source, folder in routes() if _is_under(path, source)), path)


def shown(path: str, like: str) -> str:
    """Give a local path the remote prefix of the path `like`."""
    source, folder = next((route for route in routes() if _is_under(portable(like), route[0])), ("", ""))
    spelled, folder = portable(path), portable(folder)
    return source + spelled[len(folder) :] if source and spelled.startswith(folder) else path


def root_of(path: str) -> str | None:
    """Return the bucket or well-known data folder that holds a path."""
    return match[0] if (match := _ROOT.match(portable(path))) else None


def is_unmapped(path: str) -> bool:
    """Say whether a path is in a place for outside data that no `--map` serves."""
    return root_of(path) is not None and map_of(path) is None


def is_absent(path: str) -> bool:
    """Say whether a path is outside data that this machine does not have."""
    return is_unmapped(path) and not os.path.exists(local(path))


def remedy(path: str) -> str:
    """Say which `--map` would serve a path."""
    root = root_of(path) or os.path.dirname(re.split(r"[*?\[]", path)[0]) or "."
    if "://" not in root:
        root = portable(os.path.abspath(root)) if root.startswith("/") else os.path.abspath(root)
    return f"pass --map {root}=DIR"


def say_made_up(message: str, advice: str, deviation: Deviation = "data") -> None:
    """List a stand-in under `unchecked`."""
    channel.gap("stand-in", f"{message}; {advice}", deviation, advice)


def say_sample(source: str) -> None:
    """List a mapped folder under `unchecked`: its values are real, but there may be fewer of them."""
    message = f"{source} was served from a local sample, so the number of examples and the last batch were not judged"
    channel.gap("sample", message, "sample", f"give --map {source}=DIR a fuller sample")


def literals() -> Iterator[str]:
    """Yield the program's arguments, and the strings in the part of it that has been reached."""
    yield from (argument.rpartition("=")[2] for argument in channel.job.arguments)
    for source in list(frames.sources.values()):
        yield from _strings(source.tree)


@functools.cache
def _strings(tree: ast.Module) -> list[str]:
    return [node.value for node in ast.walk(tree) if isinstance(node, ast.Constant) and isinstance(node.value, str)]


def expected() -> bool:
    """Say whether the program shows any sign of reading outside data, which tf.data may only name as it runs."""
    if touched or any(name in sys.modules for name in _FOLDERS_OF_SERVICES):
        return True
    return any(text.startswith(BUCKET) or (root_of(text) and not text.startswith("http")) for text in literals())


def in_text(text: str) -> str:
    """Put the buckets' own names back into a library's message."""
    if expected():
        folder = scratch("buckets")
        for spelling in (inside.resolve(folder), folder):
            text = text.replace(spelling + "/", BUCKET).replace(spelling + os.path.sep, BUCKET)
    return text
