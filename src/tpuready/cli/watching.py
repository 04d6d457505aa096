"""`tpuready check --watch`."""

import sys
import time
from collections.abc import Callable
from dataclasses import replace
from typing import NoReturn

from tpuready.api import check_and_mark
from tpuready.checking.options import Options
from tpuready.checking.saves import Saves
from tpuready.checking.standby import NextCheck, Standby
from tpuready.cli import terminal
from tpuready.program import Program, siblings
from tpuready.records.errors import UsageError
from tpuready.records.findings import Report
from tpuready.report.layout import visible


def watch(
    load: Callable[[], Program], options: Options, verbose: bool, show: Callable[[Report, Program], None]
) -> NoReturn:
    """Check now and after each save, until Ctrl-C. Only the reports go to standard output."""
    saves = Saves()
    with terminal.ending_tidily(), Standby(NextCheck.LATER) as standby:
        saves.begin()
        program = load()
        while True:
            started = time.monotonic()
            saves.add(each.path for each in (program, *siblings(program)))
            with terminal.listener(verbose) as listener:
                report = check_and_mark(program, options, replace(listener, reports_interrupt=False), standby)
            show(report, program)
            sys.stdout.flush()
            seconds = time.monotonic() - started
            saves.add(standby.own_files)
            standby.prepare()
            why = f", without the warm child since {visible(standby.why_cold)}" if standby.why_cold else ""
            terminal.say(f"tpuready: checked in {seconds:.1f} s{why}; waiting for a save (Ctrl-C ends this)\n")
            program = _saved(saves, load)


def _saved(saves: Saves, load: Callable[[], Program]) -> Program:
    """Wait for a save after which the program can be read."""
    while True:
        saves.wait()
        saves.begin()
        try:
            return load()
        except UsageError as error:
            terminal.say(f"tpuready: {error}; waiting for a save")
