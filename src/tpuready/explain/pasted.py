"""From an error, however it was pasted, to the likely codes."""

import html
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

import charset_normalizer

from tpuready import masking
from tpuready.catalogue import messages
from tpuready.catalogue.entries import CODES
from tpuready.catalogue.messages import Message
from tpuready.records.codes import Code
from tpuready.records.findings import Severity
from tpuready.scan.removed_lookup import advice_for


@dataclass(frozen=True)
class Diagnosis:
    """A likely cause of a pasted error."""

    code: Code
    severity: Severity
    message: str
    help: str
    evidence: str
    """The words that were recognised."""


_MOST_VARIANTS = 3  # a long log repeats one error with ever new numbers
_USUAL_CORES = (4, 8, 16, 32)
_CORES = re.compile(
    r"(?:# of cores|Num TPU Cores:|num_replicas=|REPLICAS:|Number of (?:replicas|accelerators):) ?(\d{1,5})"
)
# Errors are worded in ASCII, so Latin-1, which takes any byte, serves for all other code pages.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]

_ESCAPE = re.compile(r"(?<!\\)\\++(?:u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|(033|[nrt\"'/]))")
_ESCAPED = {"n": "\n", "r": "\n", "t": " ", "033": "\x1b"}
_COLOUR = re.compile(r"[\x1b\u241b\ufffd]?\[\d{1,3}(?:;\d{1,3}){0,8}m|\x1b\[[\d;]{0,80}[A-Za-z]")
_TAG = re.compile(r"</?(?:a|b|i|em|strong|span|code|pre|p|div|br)(?: [^<>]{0,300})?/?>")
_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"", "\0\u200b\ufeff")
_ENTITY = re.compile(r"&#?\w{1,10};?")
_QUOTING = re.compile(r"^(?:\s{0,80}+>){1,80} ")


def decode(data: bytes) -> str:
    """Return the text of a saved log."""
    # Progress bars and colour codes look like noise to the library, so no amount of that may make it give up.
    return str(charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS, threshold=math.inf).best())


def diagnose(text: str) -> list[Diagnosis]:
    """Return the likely causes, without repeats; the list is empty if no error in the text is known."""
    readings = _readings(text)
    cores = {"cores": found[1]} if (found := _CORES.search(readings[0])) else {}
    candidates = [known for known in messages.known() if _fits_context(known, readings)]
    matches: list[tuple[Message, Diagnosis]] = []
    for vague in (False, True):
        chosen = (known for known in candidates if known.vague == vague)
        matches += [(known, one) for known in chosen for one in _matches(known, readings, cores)]
        if any(one.severity == "error" for _, one in matches):  # a warning on the way does not explain a failure
            break
    ruled_out = {known.rules_out for known, _ in matches}
    kept = {(one.code, one.message): one for known, one in matches if ruled_out.isdisjoint(known.codes)}
    for one in kept.values():
        masking.learn_text(one.evidence)  # the log comes from another machine, whose secrets are known only by form
    return masking.masked(sorted(kept.values(), key=lambda one: one.severity != "error"))


def _readings(text: str) -> list[str]:
    """Return the text as one line, twice: a terminal breaks lines inside words, and an editor between them."""
    text = _ESCAPE.sub(lambda m: _ESCAPED.get(m[3], m[3]) if m[3] else chr(int(m[1] or m[2], 16)), text)
    text = _TAG.sub("", _COLOUR.sub("", text))
    text = _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)  # it raises for a number thousands of digits long
    text = text.translate(_TYPOGRAPHY).replace("\u2026", "...")
    lines = [_QUOTING.sub("", line) for line in text.splitlines()]
    return list(dict.fromkeys(" ".join(glue.join(lines).split()) for glue in (" ", "")))


def _fits_context(known: Message, readings: list[str]) -> bool:
    return any(messages.compiled(known.context).search(text) for text in readings)


def _matches(known: Message, readings: list[str], context: Mapping[str, str]) -> Iterator[Diagnosis]:
    pattern = messages.compiled(known.match)
    found = next(filter(None, (list(islice(pattern.finditer(text), 100)) for text in readings)), [])
    evidence: dict[str, tuple[str, str | None]] = {}
    for match in found:
        facts = {**context, **{name: value for name, value in match.groupdict().items() if value}}
        evidence.setdefault(known.wording(facts | _ratio(facts)), (match[0], _successor(facts)))
    for message, (words, successor) in islice(evidence.items(), _MOST_VARIANTS):
        for code in known.codes:
            yield Diagnosis(code, known.severity, message, successor or known.help or CODES[code].remedy, words)


def _successor(facts: Mapping[str, str]) -> str | None:
    """Say what has taken the place of a removed name."""
    parts = (facts.get(group) for group in ("dotted", "owner", "home", "name", "member"))
    advice = advice_for(".".join(filter(None, parts)))
    return advice and f"{advice}; if the name is in a library, upgrade that library"


def _ratio(facts: Mapping[str, str]) -> dict[str, str]:
    sizes = sorted(int(facts[name]) for name in "ab" if 0 < len(facts.get(name, "")) < 20)
    counts = (int(facts["cores"]),) if "cores" in facts else _USUAL_CORES
    ratio, rest = divmod(sizes[1], sizes[0]) if len(sizes) == 2 and sizes[0] else (0, 0)
    return {"ratio": str(ratio)} if ratio > 1 and ratio in counts and not rest else {}
