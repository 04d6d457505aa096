"""Rules of a Keras `LayoutMap` that match nothing."""

import difflib
import re
from collections.abc import Iterator

from tpuready.records.codes import Code
from tpuready.records.evidence import Evidence
from tpuready.records.findings import Finding, Severity
from tpuready.records.observations import Lowered
from tpuready.records.runtime import LayoutRule, Layouts
from tpuready.rules.discovery import rule

_MOST_NEAREST = 3
_ALIKE = 0.75


@rule()
def unmatched(evidence: Evidence) -> Iterator[Finding]:
    """Report the rules that found no weight. One that seems meant for a weight without a rule is a warning."""
    if not evidence.finished() and not evidence.of(Lowered):
        return  # the model may never have been built
    for seen in evidence.of(Layouts):
        is_idle = not any(each.used for each in seen.rules)
        for each in seen.rules:
            # A library's map has rules for every form of its model.
            if not each.used and each.location and (each.by_user or is_idle):
                yield _finding(seen, each, is_idle)


def _finding(seen: Layouts, unused: LayoutRule, is_idle: bool) -> Finding:
    assert unused.location
    pattern, for_output = unused.pattern, _words(unused.pattern)[-1:] == ["output"]
    paths = seen.outputs if for_output else [path for path, rank in seen.weights if rank == unused.rank]
    likeness = {path: _likeness(pattern, path) for path in paths or [path for path, _ in seen.weights]}
    nearest = sorted(likeness, key=lambda path: -likeness[path])[:_MOST_NEAREST]
    is_near = bool(paths) and likeness[nearest[0]] >= _ALIKE
    message = f"the layout rule {pattern!r} matches no {'layer' if for_output else 'weight'}"
    if is_idle:
        message += ", nor does any other, so every core holds the whole model"
    remedy = "remove the rule"
    if nearest:
        message += f"; the nearest paths without a rule are {', '.join(nearest)}"
        remedy = "write the rule for the paths that `[weight.path for weight in model.weights]` lists, or remove it"
    if nearest and re.search(pattern, nearest[0]):
        remedy = f"this Keras matches a rule against the whole path, so write {_for_whole_path(pattern, nearest[0])!r}"
    severity: Severity = "warning" if is_idle or is_near else "note"
    return Finding(Code.LAYOUT_UNMATCHED, severity, message, remedy, unused.location, goes_wrong=is_idle)


def _for_whole_path(pattern: str, path: str) -> str:
    grouped = f"({pattern})" if "|" in re.sub(r"\(.*\)", "", pattern) else pattern
    return next(filter(lambda each: re.fullmatch(each, path), (f".*{grouped}", f"{grouped}.*")), f".*{grouped}.*")


def _words(text: str) -> list[str]:
    return re.findall(r"[a-z]+\d*|\d+", re.sub(r"\\[a-zA-Z]", "", text).lower())


def _likeness(pattern: str, path: str) -> float:
    """Return how well the pattern's words are found in the path, and 1 if the pattern fits a part of it."""
    if re.search(pattern, path):
        return 1.0
    parts = _words(path)
    fits = [max(difflib.SequenceMatcher(None, word, part).ratio() for part in parts) for word in _words(pattern)]
    return 0.99 * sum(fits) / len(fits) if fits and parts else 0.0
