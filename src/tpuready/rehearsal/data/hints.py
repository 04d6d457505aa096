"""What the program's own names tell about the data that it expects."""

import re
import sys
from collections.abc import Iterator

from tpuready.rehearsal.data.places import Outside
from tpuready.rehearsal.session import Session

_SIZE_IN_PATH = re.compile(r"(?<!\d)(\d{2,4})x(\d{2,4})(?!\d)")
_SIZE_NAME = re.compile(r"(?i)(im|img|image|input)_?(size|dim|shape|height)s?|size|dim|height")
_DEFAULT_SIZE = (256, 256)


def note_path(session: Session, path: str) -> None:
    """Remember the image size in a path such as `tfrecords-jpeg-224x224`."""
    if match := _SIZE_IN_PATH.search(path):
        session.part(Outside).image_size = int(match[1]), int(match[2])


def _settings() -> Iterator[tuple[str, object]]:
    """Yield the program's globals, and the entries of those that gather its settings."""
    for name, value in list(vars(sys.modules["__main__"]).items()):
        yield name, value
        if re.search(r"(?i)cfg|conf|args|params", name):
            entries = value if isinstance(value, dict) else getattr(value, "__dict__", {})
            yield from ((str(key), entry) for key, entry in list(entries.items()))


def image_size(session: Session) -> tuple[int, int]:
    """Return the likely height and width of the images."""
    if named := session.part(Outside).image_size:
        return named
    for name, value in _settings():
        sides = value[:2] if isinstance(value, list | tuple) else (value, value)
        if _SIZE_NAME.fullmatch(name) and len(sides) == 2 and all(type(n) is int and 16 <= n <= 2048 for n in sides):
            return sides[0], sides[1]
    return _DEFAULT_SIZE


def batch_size() -> int:
    """Return the largest batch size that the program has set so far, or 0."""
    sizes = (value for name, value in _settings() if re.search(r"(?i)batch_?size|^(batch|bs)$", name))
    return max((size for size in sizes if type(size) is int and size <= 2**14), default=0)
