"""The filter that keeps secrets out of every report, log and cache.

Like the environment, what it has learned belongs to the whole process, so no caller can be left without it.
"""

import os
from collections.abc import Iterable
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar

from tpuready.masking import recognition, urls
from tpuready.masking.matching import Secrets, Span
from tpuready.records.location import Location

__all__ = ["Span", "learn_environment", "learn_literal", "learn_text", "learn_variable", "masked", "spans", "spliced"]

Record = TypeVar("Record")

# These hold tpuready's own terms, by which programs read a report.
_TERMS = {"code", "severity", "verdict", "tpu", "fits", "dtype", "limited_by", "time_parts"}
_secrets = Secrets()


def learn_variable(name: str, value: str, is_used: bool = True) -> None:
    """Note what is secret in an environment variable. One that the program sets or names is trusted less."""
    for secret in recognition.in_variable(name, value, is_used):
        _secrets.add(secret, f"<hidden:{name}>")


def learn_environment(used: Iterable[str] = ()) -> None:
    """Note the secrets in this process's environment, given the names that the program mentions."""
    names = set(used)
    for name, value in os.environ.items():
        learn_variable(name, value, name in names)


def learn_literal(name: str, value: str) -> None:
    """Note what is secret in a string that the program's text gives a name, as in `login(password="...")`."""
    if recognition.is_secret_literal(name, value):
        _secrets.add(value, "<hidden>")


def learn_text(text: str) -> None:
    """Note the secrets that a command line, a string or a comment spells out."""
    for secret in recognition.in_text(text):
        _secrets.add(secret, "<hidden>")


def spans(text: str) -> list[Span]:
    """Return the parts of a text that must not be shown, in order and apart from each other."""
    private = [Span(start, end, "") for start, end in urls.private_parts(text)]
    merged: list[Span] = []
    for span in sorted([*private, *_secrets.found_in(text)], key=lambda span: (span.start, -span.end, span.mask)):
        if merged and span.start < merged[-1].end:
            merged[-1] = merged[-1]._replace(end=max(span.end, merged[-1].end))
        else:
            merged.append(span)
    return merged


def spliced(text: str, hidden: Iterable[Span], start: int = 0, end: int | None = None) -> str:
    """Return `text[start:end]` with each hidden part replaced by its mask."""
    end = len(text) if end is None else end
    pieces = []
    for span in hidden:
        if span.start < end and span.end > start:
            pieces += [text[start : span.start], span.mask]
            start = span.end
    return "".join(pieces) + text[start:end]


def masked(value: Record, keep: Iterable[str] = ()) -> Record:
    """Return a text, or a record with all the texts in it, as it may be shown. Fields named in `keep` stay."""
    return _masked(value, {*_TERMS, *keep})


def _masked(value: Any, keep: set[str]) -> Any:
    if type(value) is str:
        return spliced(value, spans(value))
    if type(value) in (tuple, list):
        return type(value)(_masked(item, keep) for item in value)
    if type(value) is dict:
        return {key: _masked(item, keep) for key, item in value.items()}
    if is_dataclass(value) and not isinstance(value, type | Location):
        names = (field.name for field in fields(value) if field.name not in keep)
        return replace(value, **{name: _masked(getattr(value, name), keep) for name in names})
    return value


learn_environment()
