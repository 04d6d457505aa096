"""Where outside data lives, and which local folder serves it."""

import ast
import difflib
import functools
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from glob import iglob  # by name, so that it is not the patched one
from pathlib import Path

from tpuready.guard import inside
from tpuready.masking import urls
from tpuready.records.gaps import GapCode
from tpuready.records.observations import Deviation
from tpuready.rehearsal.session import Part, Session

BUCKET = "gs://"
# The folders in which Kaggle, Colab and Vertex AI show a user's data, down to the level that one `--map` serves.
_ROOT = re.compile(r"gs://[^/]+|/kaggle/input(?=/|$)|\.\./input(?=/|$)|/content(?=/|$)|/gcs(?=/)|https?://.*(?=/)")
_STARTED_IN = os.getcwd()
_PROJECT_FILE = re.compile(r"(?i)requirements|constraints|licen[sc]e|readme|cmakelists")
_FOLDERS_OF_SERVICES = ("kaggle_datasets", "kagglehub")


class Outside(Part):
    """What is known of the program's use of outside data."""

    uses_bucket = False
    image_size: tuple[int, int] | None = None
    """The size that a path such as `tfrecords-jpeg-224x224` has named."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.made_up_files: set[str] = set()
        """Absolute local paths. Files of records are empty until they are read."""
        self.made_up_folders: set[str] = set()
        self.made_up_urls: set[str] = set()
        self.refused_url: str | None = None
        """The last download that nothing could answer."""
        self.promised: dict[str, str] = {}
        """The folders that a skipped download or archive would have filled, each with the way to get the real files."""
        self.guesses: list[str] = []
        """For each made-up thing whose very structure is a guess, the way to get the real one."""

    @functools.cached_property
    def scratch(self) -> str:
        """A folder for made-up files. The guard discards it."""
        return inside.original(tempfile.mkdtemp(prefix="tpuready-"))


def _buckets_folder(session: Session) -> str:
    return os.path.join(session.part(Outside).scratch, "buckets")


def routes(session: Session) -> list[tuple[str, str]]:
    """Return each remote prefix with the folder that serves it, the longest first and all other buckets last."""
    remote = [(urls.public(source), folder) for source, folder in session.job.maps if "://" in source]
    return [*sorted(remote, key=lambda route: -len(route[0])), ("gs:/", _buckets_folder(session))]


def portable(path: str) -> str:
    """Spell a path as the TPU machine would. On Windows, joining gives backslashes and `abspath` adds a drive."""
    if os.path.sep == "/":
        return path
    drive = os.path.splitdrive(os.path.abspath("/"))[0]
    if drive and path.lower().startswith(drive.lower()):
        path = path[len(drive) :]
    return re.sub(r"\\+", "/", path)


def _absolute(path: str) -> str:
    return portable(urls.public(path) if "://" in path else os.path.normcase(os.path.abspath(path)))


def _is_under(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder + "/")


def map_of(session: Session, path: str) -> str | None:
    """Return the FROM of the `--map` that serves a path."""
    serving = (source for source, _ in session.job.maps if _is_under(_absolute(path), _absolute(source)))
    return max(serving, key=len, default=None)


def local(session: Session, path: str) -> str:
    """Return the local path that serves a bucket or a mapped URL, and any other path as it is."""
    if "://" not in path:
        return path
    url = portable(urls.public(path))
    if url[: len(BUCKET)].lower() == BUCKET:
        session.part(Outside).uses_bucket = True
        url = BUCKET + url[len(BUCKET) :]
    served = (folder + url[len(source) :] for source, folder in routes(session) if _is_under(url, source))
    return next(served, portable(path))


def shown(session: Session, path: str, like: str) -> str:
    """Give a local path the remote prefix of the path `like`."""
    source, folder = next((route for route in routes(session) if _is_under(portable(like), route[0])), ("", ""))
    spelled, folder = portable(path), portable(folder)
    return source + spelled[len(folder) :] if source and spelled.startswith(folder) else path


def root_of(path: str) -> str | None:
    """Return the bucket or well-known data folder that holds a path."""
    return match[0] if (match := _ROOT.match(portable(path))) else None


def is_unmapped(session: Session, path: str) -> bool:
    """Say whether a path is in a place for outside data that no `--map` serves."""
    return root_of(path) is not None and map_of(session, path) is None


def is_absent(session: Session, path: str) -> bool:
    """Say whether a path is outside data that this machine does not have."""
    return is_unmapped(session, path) and not os.path.exists(local(session, path))


def is_made_up(session: Session, path: str) -> bool:
    """Say whether the rehearsal has made up the file at a path."""
    return os.path.abspath(local(session, path)) in session.part(Outside).made_up_files


def can_make_up(session: Session, path: str) -> bool:
    """Say whether a path or a pattern finds nothing here, and would find something where the program really runs.

    A name that is missing among real files of its type, or is nearly that of a real folder, is more likely misspelt.
    """
    found = local(session, path)
    if map_of(session, path) or os.path.lexists(found) or next(iglob(found), None):
        return False
    if "://" in found:
        return not session.job.allow_network
    if root_of(path) or _promise_for(session, path):
        return True
    folder, suffix = os.path.dirname(os.path.abspath(found)), os.path.splitext(found)[1]
    if not os.path.isdir(folder) or folder in session.part(Outside).made_up_folders:
        return True
    if not suffix:
        folders = [name for name in os.listdir(folder) if os.path.isdir(os.path.join(folder, name))]
        return not difflib.get_close_matches(os.path.basename(os.path.abspath(found)), folders, cutoff=0.8)
    alike = (name for name in os.listdir(folder) if name.endswith(suffix) and not _PROJECT_FILE.match(name))
    return all(is_made_up(session, os.path.join(folder, name)) for name in alike)


def promise(session: Session, folder: str, advice: str) -> str:
    """Note a folder that a skipped download or archive would have filled, and return it."""
    session.part(Outside).promised[_absolute(folder)] = advice
    return folder


def _promise_for(session: Session, path: str) -> str | None:
    promised = session.part(Outside).promised
    folder = max((each for each in promised if _is_under(_absolute(path), each)), key=len, default=None)
    return promised[folder] if folder else None


def is_promised(session: Session, path: str) -> bool:
    """Say whether a path is in a place for outside data, or in one that a skipped download would have filled."""
    return map_of(session, path) is None and bool(root_of(path) or _promise_for(session, path))


def is_left_empty(session: Session, folder: str) -> bool:
    """Say whether a folder is empty only because what would have filled it was skipped."""
    found = local(session, folder)
    return is_promised(session, folder) and os.path.isdir(found) and not os.listdir(found)


def make_folder(session: Session, folder: str) -> None:
    """Create a folder for made-up files, and those above it."""
    levels = (Path(os.path.abspath(folder)), *Path(os.path.abspath(folder)).parents)
    session.part(Outside).made_up_folders.update(str(level) for level in levels if not level.exists())
    os.makedirs(folder, exist_ok=True)


def writable(session: Session, name: str) -> str:
    """Return a new path with that name in the scratch folder, which native code can write too."""
    return os.path.join(inside.resolve(tempfile.mkdtemp(dir=session.part(Outside).scratch)), name)


def folder_to_map(path: str) -> str:
    """Return the FROM of the `--map` that would serve a path or a pattern."""
    path = urls.public(path)
    return root_of(path.partition("?")[0]) or portable(os.path.dirname(re.split(r"[*?\[]", path)[0])) or "."


def remedy(path: str) -> str:
    """Say which `--map` would serve a path."""
    folder = folder_to_map(path)
    if folder == ".":  # a map would hide the program's other files
        return f"put {path} in the working folder"
    if "://" not in folder and not folder.startswith("/") and not os.path.isabs(folder):
        folder = portable(os.path.relpath(folder, _STARTED_IN))  # the program may have changed its folder since
    return f"pass --map {folder}=DIR"


def advice(session: Session, path: str) -> str:
    """Say how to get the real file. A folder that Keras or the rehearsal has chosen is of no use in a `--map`."""
    promised = _promise_for(session, path)
    is_in_scratch = _is_under(_absolute(inside.original(path)), _absolute(session.part(Outside).scratch))
    return promised if promised and (is_in_scratch or "/.keras/" in portable(path)) else remedy(path)


def say_made_up(session: Session, message: str, advice: str, deviation: Deviation = "data") -> None:
    """List something that was made up under `unchecked`."""
    session.gap(GapCode.MADE_UP, f"{message}; {advice}", deviation, advice)


def say_guessed(session: Session, message: str, advice: str) -> None:
    """List something made up whose columns, types or layout are a guess too."""
    session.part(Outside).guesses.append(advice)
    say_made_up(session, message, advice)


def say_sample(session: Session, source: str) -> None:
    """List a mapped folder under `unchecked`: its values are real, but there may be fewer of them."""
    message = f"{source} was served from a local sample, so the number of examples and the last batch were not judged"
    session.gap(GapCode.SAMPLE, message, "sample", f"give --map {source}=DIR a fuller sample")


def literals(session: Session) -> Iterator[str]:
    """Yield the program's arguments, and the strings in the part of it that has been reached."""
    yield from (argument.rpartition("=")[2] for argument in session.job.arguments)
    for source in list(session.code.sources.values()):
        yield from _strings(source.tree)


@functools.cache
def _strings(tree: ast.Module) -> list[str]:
    return [node.value for node in ast.walk(tree) if isinstance(node, ast.Constant) and isinstance(node.value, str)]


def expected(session: Session) -> bool:
    """Say whether the program shows any sign of reading outside data, which tf.data may only name as it runs."""
    outside = session.part(Outside)
    if (
        outside.uses_bucket
        or outside.promised
        or outside.guesses
        or any(name in sys.modules for name in _FOLDERS_OF_SERVICES)
    ):
        return True
    return any(text.startswith(BUCKET) or (root_of(text) and not text.startswith("http")) for text in literals(session))


def in_text(session: Session, text: str) -> str:
    """Put the buckets' own names back into a library's message."""
    if expected(session):
        folder = _buckets_folder(session)
        for spelling in (inside.resolve(folder), folder):
            text = text.replace(spelling + "/", BUCKET).replace(spelling + os.path.sep, BUCKET)
    return text
