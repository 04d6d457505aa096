"""libtpu's error messages, turned into typed answers. No other code reads its wording."""

import re

from tpuready.records.compiling import Answer, Refusal, RefusalKind

_SIZE = r"([\d.]+)\s*([BKMGTPE])"
_NEEDS = (
    rf"Used {_SIZE} of [\d.]+[BKMGT] hbm",
    rf"memory required for [^(]*\({_SIZE}\) exceeds available HBM",
    rf"unlikely to have enough memory\. Requires {_SIZE}",
    r"Allocation \(size=(\d+)()\) would exceed memory \(size=\d+\)(?!.*space=[sv]mem)",
    r"Out of memory (?:while )?(?:trying to )?allocat\w+ (\d+)() bytes",
)
_UNREADABLE = re.compile(r"Failed to deserialize|bytecode version|Unable to parse|newer than")
_NO_KERNEL = re.compile(r"Custom emitter for (\S+) not found|[Cc]ustom.?[Cc]all.{0,40}?(?:target|emitter)\W+(\w+)")
# The first that matches decides.
_KINDS: tuple[tuple[RefusalKind, re.Pattern[str]], ...] = (
    ("callback", re.compile(r"python_\w*callback|[Hh]ost callback")),
    ("value-dependent-size", re.compile(r"compile.time constant")),
    ("no-kernel", _NO_KERNEL),
    ("dtype", re.compile(r"Element type \w+ is not supported|X(?:64|\{64\|128\}) element types|\b[cC]128\b")),
    ("mismatch", re.compile(r"[Ii]ncompatible shapes|requires contracting dimensions|Cannot concatenate arrays")),
    ("dynamic-size", re.compile(r"[Dd]ynamic")),
    ("unimplemented", re.compile(r"[Uu]nimplemented|not (?:implemented|supported)|[Uu]nsupported")),
)


def understood(message: str) -> Answer:
    """Return the answer that an error of a compile amounts to."""
    if needed := _needed_bytes(message):
        refusal = Refusal("out-of-memory", message, needed_bytes=needed)
        return Answer("refused", needed, refusals=(refusal,), fit="impossible")
    if _UNREADABLE.search(message):
        gist = " ".join(message.split())[:200]
        return Answer("unavailable", message=f"this libtpu is too old to read the lowered step ({gist})")
    kind: RefusalKind = next((kind for kind, pattern in _KINDS if pattern.search(message)), "other")
    missing = _NO_KERNEL.search(message)
    kernel = missing[1] or missing[2] if missing else ""
    return Answer("refused", refusals=(Refusal(kind, message, _names(message), kernel),))


def _needed_bytes(message: str) -> int | None:
    """Return the main memory that a refused step needs, or None if the refusal is about something else."""
    for pattern in _NEEDS:
        if match := re.search(pattern, message):
            return round(float(match[1]) * 1024 ** "BKMGTPE".index(match[2] or "B"))
    return None


def _names(message: str) -> tuple[str, ...]:
    """Any word may be the operation's name: first its label, then a kernel or type, then an opcode."""
    words = dict.fromkeys(re.findall(r"[A-Za-z][\w-]*", message))
    return tuple(sorted(words, key=lambda word: (not re.fullmatch(r"op\d+", word), word.islower())))
