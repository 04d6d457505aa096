"""The parts of a URL that may let its holder in: the user, the password and the query."""

import re
from collections.abc import Iterator
from urllib.parse import unquote

_CHARACTER = r"[^\s'\"`<>]"
# A password may hold any character, since people paste it in unescaped. It is told from a port by not being a number.
_USER = re.compile(
    r"(?<=\w://)(?:"
    rf"[^\s'\"`<>/:\[]{{0,200}}+:(?!\d+(?:[/?]|(?!{_CHARACTER}))|[\\/])\S{{0,2000}}?@(?:[^\s/@'\"]*+@)*+"
    r"|[^\s'\"`<>/?]{1,2000}@"
    r"|[\w.%+-]{1,200}+:[A-Za-z%][^\s'\"`<>/]*+(?= ?\.\.\.|\Z)"  # in a text that was cut before the host
    r")"
)
# The fields of an f-string may hold quotes. A mark at the end belongs to the sentence around the URL.
_REST = rf"(?:\{{[^{{}}\s]*\}}|{_CHARACTER})*(?<![.,;:)\]])"
_WEB_QUERY = re.compile(rf"(?i:\b(?:https?|ftps?|wss?))://[^\s'\"`<>?]{{1,2000}}+(?P<query>\?{_REST})")
# HTTP libraries name a URL by its path alone. Elsewhere a `?` may be a pattern's, as in `gs://data/train-??.tfrec`.
_ANY_QUERY = re.compile(rf"(?<=[\w/}}])(?P<query>\?[\w.%\[\]-]{{1,200}}={_REST})")
_FRAGMENT = re.compile(rf"\w://[^\s'\"`<>#]{{1,2000}}+(?P<query>#[\w-]{{1,200}}={_REST})")


def private_parts(text: str) -> Iterator[tuple[int, int]]:
    """Yield the start and the end of each such part in a text. They may overlap."""
    yield from (match.span() for match in _USER.finditer(text))
    for pattern in (_WEB_QUERY, _ANY_QUERY, _FRAGMENT):
        yield from (match.span("query") for match in pattern.finditer(text))


def public(url: str) -> str:
    """Return a URL as a report names it."""
    url = _USER.sub("", url, count=1)
    return url.partition("?")[0] if _WEB_QUERY.match(url) else url


def passwords(text: str) -> Iterator[str]:
    """Yield the password of each URL in a text, as it is spelled there and as a server would get it."""
    for match in _USER.finditer(text):
        if password := match[0].removesuffix("@").partition(":")[2]:
            yield from (password, unquote(password))
