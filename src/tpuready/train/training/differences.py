"""Naming what differs between the stored description of a run and the present one."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tpuready.records.errors import UsageError
from tpuready.report.layout import visible

_SHOWN = 3
_SHORT = 50


@dataclass
class Comparison:
    """What differs between two runs, and what could not be compared."""

    differences: list[str] = field(default_factory=list)
    uncompared: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    """Differences that chance may explain. They refuse a run only if it would hand back old results untrained."""

    def add(self, saved: Any, current: Any, name: str = "", *, lenient: bool = False) -> None:
        """Compare two descriptions. If `lenient`, an option on one side only comes from another version."""
        self.differences += _differences(saved, json.loads(json.dumps(current)), name, lenient)


def refuse(differences: Sequence[str], folder: Path) -> None:
    """Refuse to continue a run if anything differs, naming the first few."""
    if differences:
        raise UsageError(
            visible(
                f"{folder} holds another run ({'; '.join(differences[:_SHOWN])}); "
                "undo the change to go on with that run, or use another folder"
            )
        )


def require_same(saved: Mapping[str, Any], current: Mapping[str, Any], folder: Path) -> None:
    """Refuse to continue a run in which an option that both sides have differs."""
    comparison = Comparison()
    comparison.add(saved, current, lenient=True)
    refuse(comparison.differences, folder)


def _differences(saved: Any, current: Any, name: str, lenient: bool) -> Iterator[str]:
    if isinstance(saved, Mapping) and isinstance(current, Mapping):
        if saved.get("class") != current.get("class") and "class" in saved and "class" in current:
            yield f"{name} was {saved['class']}, now {current['class']}"
            return
        keys = [key for key in current if key in saved] if lenient else {**current, **saved}
        for key in keys:
            yield from _differences(saved.get(key), current.get(key), f"{name}.{key}" if name else key, lenient)
    elif saved != current:
        short = max(len(str(saved)), len(str(current))) < _SHORT
        yield f"{name} was {saved}, now {current}" if short else f"{name} differs"
