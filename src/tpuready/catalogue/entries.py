"""Every code with its cause, remedy and examples."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from typing import Any


@dataclass(frozen=True)
class Entry:
    """What there is to say about one code."""

    about: str
    summary: str
    cause: str
    remedy: str
    failing: str
    """A complete program that has the fault on a v5e-8."""
    passing: str
    """The same program without the fault."""
    error_on_tpu: str | None = None
    """For a code that `check` cannot find: the words with which a TPU machine would stop the failing program."""


def read_data(name: str) -> dict[str, Any]:
    """Read one of the package's TOML files."""
    return tomllib.loads(resources.files("tpuready.catalogue").joinpath("data", name).read_text(encoding="utf-8"))


def _edited(program: str, replacements: Sequence[Sequence[str]]) -> str:
    for old, new in replacements:
        if program.count(old) != 1:
            raise ValueError(f"an example must hold {old!r} exactly once")
        program = program.replace(old, new)
    return program


def _entry(row: Mapping[str, Any], programs: Mapping[str, str]) -> Entry:
    passing = _edited(programs[row["program"]], row.get("setup", ()))
    failing = _edited(passing, row["fault"])
    return Entry(row["about"], row["summary"], row["cause"], row["remedy"], failing, passing, row.get("error_on_tpu"))


_PROGRAMS = read_data("programs.toml")
CODES: Mapping[str, Entry] = {code: _entry(row, _PROGRAMS) for code, row in read_data("codes.toml").items()}
