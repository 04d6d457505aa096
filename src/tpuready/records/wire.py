"""Frozen dataclasses as lines of JSON, for the pipes between processes."""

import base64
import json
from collections.abc import Iterable
from dataclasses import fields, is_dataclass
from typing import Any


def encode(record: object) -> bytes:
    """Return a record as one line. Fields hold JSON's scalars, bytes, tuples and other records."""
    return json.dumps(record, default=_plain).encode() + b"\n"


def _plain(value: Any) -> Any:
    if is_dataclass(value):
        return {"@": type(value).__name__, **{field.name: getattr(value, field.name) for field in fields(value)}}
    if isinstance(value, bytes):
        return {"@": "bytes", "base64": base64.b64encode(value).decode()}
    if hasattr(value, "item"):  # a NumPy scalar
        return value.item()
    raise TypeError(f"{type(value).__name__} cannot be sent to another process")


class Decoder:
    """Reads lines back into records of the given classes, and of no others."""

    def __init__(self, candidates: Iterable[object]) -> None:
        self._classes = {kind.__name__: kind for kind in candidates if isinstance(kind, type) and is_dataclass(kind)}

    def __call__(self, line: bytes) -> Any:
        """Return the line's record, or raise ValueError."""
        try:
            return self._build(json.loads(line))
        except (KeyError, TypeError) as error:
            raise ValueError(f"not a known record: {error}") from error

    def _build(self, value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(self._build, value))
        if not isinstance(value, dict):
            return value
        name = value.pop("@")
        if name == "bytes":
            return base64.b64decode(value["base64"])
        return self._classes[name](**{key: self._build(item) for key, item in value.items()})
