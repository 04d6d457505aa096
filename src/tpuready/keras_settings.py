"""The file from which Keras takes its backend and its defaults as it is imported."""

import contextlib
import json
import os
from pathlib import Path


def read() -> bytes | None:
    """Return the content of keras.json, if there is one."""
    folder = os.environ.get("KERAS_HOME") or os.path.expanduser("~/.keras")
    try:
        return Path(folder, "keras.json").read_bytes()
    except OSError:
        return None


def backend() -> str:
    """Return the backend that Keras would take."""
    with contextlib.suppress(ValueError, LookupError, TypeError):
        return os.environ.get("KERAS_BACKEND") or str(json.loads(read() or b"")["backend"])
    return "tensorflow"
