"""Finding known secrets in a text, also where they are escaped, encoded, cut short or broken over lines."""

import base64
import html
import json
import re
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import quote, quote_plus

from tpuready.masking.recognition import is_plain

_PIECE = 8
"""A piece of a secret is recognised from this length on. Shorter ones occur in any text."""
_PIECE_AT_A_CUT = 3
_LONGEST = 8192
_CUT = re.compile(r"\.\.\.|\u2026")
# Wrapping and escaping add these, as where `pprint` breaks a string into several.
_IGNORED, _COMPARED = re.compile(r"""[\s'"\\]+"""), re.compile(r"""[^\s'"\\]""")


class Span(NamedTuple):
    """A part of a text, and what is shown in its place."""

    start: int
    end: int
    mask: str


class Secrets:
    """Compares texts without their case, white space, quotes and backslashes.

    One thread may add while another searches.
    """

    def __init__(self) -> None:
        self._known: set[str] = set()
        self._words: list[tuple[re.Pattern[str], str]] = []
        self._spellings: list[tuple[str, str]] = []
        self._pieces: dict[str, list[tuple[str, int, str]]] = {}
        """For each piece: the spellings that hold it, each with its position there and its mask."""

    def add(self, secret: str, mask: str) -> None:
        if secret in self._known:
            return
        self._known.add(secret)
        is_short = len(_folded(secret)) < _PIECE
        for spelling in _spellings(secret[:_LONGEST]):
            if is_short or (spelling.isalpha() and is_plain(spelling)):
                # A password such as `test` must not make holes in `latest`.
                self._words.append((re.compile(rf"(?<![^\W_]){re.escape(spelling)}(?![^\W_])"), mask))
            else:
                self._index(_folded(spelling), mask)
        for spelling in () if is_short else _encodings(secret[:_LONGEST]):
            self._index(_folded(spelling), mask)

    def _index(self, spelling: str, mask: str) -> None:
        self._spellings.append((spelling, mask))
        for at in range(len(spelling) - _PIECE + 1):
            holders = self._pieces.setdefault(spelling[at : at + _PIECE], [])
            if not holders or holders[-1][0] != spelling:
                holders.append((spelling, at, mask))

    def found_in(self, text: str) -> Iterator[Span]:
        """Yield each place that holds a secret or a piece of one. They may overlap."""
        for pattern, mask in self._words:
            yield from (Span(*match.span(), mask) for match in pattern.finditer(text))
        folded = _folded(text)
        places: list[int] = []
        for start, end, mask, is_sure in (*self._long_pieces(folded), *self._pieces_at_cuts(folded)):
            places = places or [match.start() for match in _COMPARED.finditer(text)]
            span = Span(places[start], places[end - 1] + 1, mask)
            # A secret may hold ordinary words, which stay readable where they stand alone.
            if is_sure or not is_plain(re.sub(r"\s*\n\s*", "", text[span.start : span.end])):
                yield span

    def _long_pieces(self, folded: str) -> Iterator[tuple[int, int, str, bool]]:
        reached = 0
        for start in range(len(folded) - _PIECE + 1):
            for spelling, at, mask in self._pieces.get(folded[start : start + _PIECE], ()):
                if at and start + _PIECE <= reached:
                    continue
                end = start + _PIECE
                while end < len(folded) and spelling.startswith(folded[end], at + end - start):
                    end += 1
                reached = max(reached, end)
                yield start, end, mask, end - start == len(spelling)

    def _pieces_at_cuts(self, folded: str) -> Iterator[tuple[int, int, str, bool]]:
        """Find a secret's beginning before an ellipsis, and its end after one."""
        for cut in _CUT.finditer(folded):
            before, after = cut.span()
            for spelling, mask in self._spellings:
                start = folded.rfind(spelling[:_PIECE_AT_A_CUT], max(before - len(spelling), 0), before)
                if start >= 0 and spelling.startswith(folded[start:before]):
                    yield start, before, mask, True
                last = folded.find(spelling[-_PIECE_AT_A_CUT:], after, after + len(spelling))
                if last >= 0 and spelling.endswith(folded[after : last + _PIECE_AT_A_CUT]):
                    yield after, last + _PIECE_AT_A_CUT, mask, True


def _folded(text: str) -> str:
    # The lower case of U+0130 has two characters, and that of a sigma depends on its neighbours.
    return _IGNORED.sub("", text).replace("\u0130", "i").lower().replace("\u03c2", "\u03c3")


def _spellings(secret: str) -> set[str]:
    data = secret.encode(errors="replace")
    in_python = {repr(secret)[1:-1], repr(secret + '"')[1:-2], repr(data)[2:-1], json.dumps(secret)[1:-1]}
    return {secret, *in_python, quote(data), quote(data, safe=""), quote_plus(data), html.escape(secret)}


def _encodings(secret: str) -> Iterator[str]:
    """Yield the secret in Base64, as HTTP's basic authentication sends it behind a user's name of any length."""
    data = secret.encode(errors="replace")
    for skipped in range(3):
        whole_groups = data[skipped : len(data) - (len(data) - skipped) % 3]
        yield base64.b64encode(whole_groups).decode()
