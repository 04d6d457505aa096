"""Pieces of messages that several rules share, and reading those of the frameworks."""

import re

from tpuready.catalogue import messages
from tpuready.records.failures import Raised
from tpuready.records.findings import Related
from tpuready.records.location import Location
from tpuready.records.observations import Operation

_NOISE = re.compile(
    r"\[\[.*?\]\]|\{\{function_node \w+\}\}|\[Op:\w+\]|tf2xla conversion failed.*|Stack trace for op definition.*"
    r"|The error occurred while tracing.*|The op is created at:.*"
    r"|, metadata=\{.*?\}|=== Source Location Trace.*|Suspected Python Code Location.*"
    r"|Failed getting HLO text: '|Detected unsupported operations when trying to compile graph .*? on XLA_\w+: "
    r"|(?<=OpKernel) for XLA_\w+ devices compatible with node.*?\}\}|(?<=compile-time constant\.)\s+XLA compilation.*"
    r"|(?<=\))\{\{node [^}]+\}\}|, numpy=.*?(?=>)| object at 0x[0-9a-f]+|(?<=<)tensorflow\.python\.[\w.]+\.",
    re.DOTALL,
)
_AROUND_A_LAYER = re.compile(
    r"^Exception encountered when calling [^\n]*\s+(?:in user code:.*\n\s+\w+Error: )?|\x1b\[\d+m"
    r"|\n\s*(?:Call a|A)rguments received by .*",
    re.DOTALL,
)


def gist(message: str, most: int = 400) -> str:
    """Return a framework's or the compiler's message on one line, without its traces."""
    words = " ".join(_NOISE.sub("", _AROUND_A_LAYER.sub("", message)).split())
    words = re.sub(r"\{\{node ([^}]+)\}\}", r"\1", words)
    return words if len(words) <= most else f"{words[: most - 4]} ..."


def summary(raised: Raised) -> str:
    """Return an exception as its last line reads."""
    return ": ".join(filter(None, (raised.types[0], gist(raised.message))))


def recognised(kind: messages.Kind, raised: Raised) -> messages.Recognised | None:
    """Return an exception as a known error of one kind. If it passed through no framework, it may be any one's."""
    traced_by = (raised.step.framework,) if raised.step else ()
    return messages.recognise(kind, raised.message, (*raised.frameworks, *traced_by))


def subject(operation: Operation | None) -> str:
    """Name an operation as the user knows it: by its layer, else by its type."""
    return (operation.layer or operation.kind if operation else "") or "the step"


def notes(main: Location, *pairs: tuple[Location | None, str]) -> tuple[Related, ...]:
    """Return the pairs that have a place, other than the finding's own, as related places."""
    return tuple(Related(place, text) for place, text in pairs if place is not None and place != main)


def listed(rows: tuple[int, ...]) -> str:
    """Spell how a batch is shared, such as `3, 3, 2, 2`."""
    return ", ".join(map(str, rows[:8])) + (", ..." if len(rows) > 8 else "")
