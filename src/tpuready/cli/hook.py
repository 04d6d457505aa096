"""`tpuready-hook [FLAGS] FILE...`, for pre-commit: check each file that sets up a TPU."""

import re
import sys
from collections.abc import Sequence

import typer

from tpuready.api import check_and_mark
from tpuready.cli import terminal
from tpuready.cli.check import options_of, parse, show
from tpuready.cli.output import one_line_errors, write
from tpuready.program import Program, load
from tpuready.records.errors import UsageError
from tpuready.records.gaps import GapCode

# A check runs the file, so one that merely changed in the same commit must not be picked.
_SETS_UP = re.compile(
    r"TPUStrategy|TPUClusterResolver|\bcontrib\.tpu\b|\bset_distribution\(|\bjax\.(?:sharding|pmap|make_mesh)\b"
    r"|\btpuready\.(?:connect|Trainer)\("
)


def _programs(paths: Sequence[str]) -> list[Program]:
    programs = []
    for path in paths:
        try:
            programs.append(load(path))
        except UsageError as error:  # such as an empty __init__.py
            write(f"skipped: {error}")
    return [program for program in programs if any(_SETS_UP.search(cell.source) for cell in program.cells)]


def run(words: Sequence[str]) -> int:
    """Return 1 if a file is blocked or suspect. An inconclusive one, such as a module of helpers, needs --strict."""
    flags = parse("tpuready-hook", words)
    options = options_of({**flags, "arguments": ()})
    failed = False
    for program in _programs([flags["program"], *(flags["arguments"] or ())]):
        with terminal.listener(flags["verbose"]) as listener:
            report = check_and_mark(program, options, listener)
        write(f"== {program.path}")
        show(report, program, flags["output_format"])
        if any(item.code == GapCode.INTERRUPTED for item in report.unchecked):
            raise KeyboardInterrupt
        failed |= report.exit_code(flags["strict"]) in ((1, 3) if flags["strict"] else (1,))
    return int(failed)


def main() -> None:
    """Run the hook."""
    with one_line_errors():
        try:
            sys.exit(run(sys.argv[1:]))
        except typer.Exit as stop:  # --help
            sys.exit(stop.exit_code)
