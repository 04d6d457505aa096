"""Where each line of a program went in an edited version of it."""

import dataclasses
import difflib
import re
from typing import Any, TypeVar

from tpuready.program import Program
from tpuready.records.location import Location

Record = TypeVar("Record")
_LEAST_LIKENESS = 0.4


class Moves:
    """Lines are followed by their text, so those that were indented or moved are found again."""

    def __init__(self, old: Program, new: Program) -> None:
        self._path = old.path
        before, after = _lines(old), _lines(new)
        self._texts = before, after
        self._places = _pair(before, after)
        kept = {there for here, there in self._places.items() if before[here].strip() == after[there].strip()}
        self.written = set(after) - kept
        """The new program's lines that say something that the old one's did not."""
        lost = set(before) - set(self._places)
        edited = (*(before[here] for here in lost), *(after[there] for there in self.written))
        self.words = {word for line in edited for word in re.findall(r"\w+", line)}
        """The words on the lines that were deleted or written."""

    def place(self, location: Location) -> Location | None:
        """Return where a line is now, or None if it is gone."""
        if location.path != self._path:
            return location
        there = self._places.get(location)
        if there is None or there in self.written or location.column is None or location.end_column is None:
            return there
        shift = len(self._texts[1][there].rstrip()) - len(self._texts[0][location].rstrip())
        return dataclasses.replace(there, column=location.column + shift, end_column=location.end_column + shift)

    def record(self, value: Record) -> Record:
        """Return a finding, or any record, with all its locations moved. Those that are gone get line 0."""
        result: Any = value
        if isinstance(value, Location):
            result = self.place(value) or Location("", 0)
        elif dataclasses.is_dataclass(value) and not isinstance(value, type):
            fields = {field.name: self.record(getattr(value, field.name)) for field in dataclasses.fields(value)}
            result = dataclasses.replace(value, **fields)
        elif isinstance(value, tuple):
            result = tuple(map(self.record, value))
        return result


def _lines(program: Program) -> dict[Location, str]:
    numbered = ((cell, *line) for cell in program.cells for line in enumerate(cell.source.split("\n"), 1))
    return {Location(program.path, number, cell.number): text for cell, number, text in numbered if text.strip()}


def _pair(before: dict[Location, str], after: dict[Location, str]) -> dict[Location, Location]:
    old, new = list(before), list(after)
    texts = [[text.strip() for text in lines.values()] for lines in (before, after)]
    blocks = difflib.SequenceMatcher(None, texts[0], texts[1], autojunk=False).get_opcodes()
    pairs = {old[a + k]: new[c + k] for kind, a, b, c, _ in blocks if kind == "equal" for k in range(b - a)}
    free = {there: after[there].strip() for kind, _, _, c, d in blocks if kind != "equal" for there in new[c:d]}
    for here in (each for each in old if each not in pairs):
        if there := next((each for each, text in free.items() if text == before[here].strip()), None):
            pairs[here] = there
            del free[there]
    for _, a, b, c, d in blocks:
        likeness = [
            (difflib.SequenceMatcher(None, before[here].strip(), free[there]).ratio(), here, there)
            for here in old[a:b]
            if here not in pairs
            for there in new[c:d]
            if there in free
        ]
        for ratio, here, there in sorted(likeness, key=lambda each: -each[0]):
            if here not in pairs and there in free and (ratio >= _LEAST_LIKENESS or len(likeness) == 1):
                pairs[here] = there
                del free[there]
    return pairs
