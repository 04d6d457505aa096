"""A check's progress, on standard error."""

import contextlib
import os
import signal
import sys
from collections.abc import Iterator
from dataclasses import replace

from tpuready.checking.listener import Listener
from tpuready.masking import masked


def say(text: str) -> None:
    """Print to standard error, if anyone reads that."""
    if sys.stderr is None:  # closed from the start; print would fall back on the report's stream
        return
    try:
        print(masked(text), file=sys.stderr, flush=True)
    except OSError:
        # Nobody reads any more. Python would try again as it exits, and replace the verdict's exit code by 120.
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), sys.stderr.fileno())


@contextlib.contextmanager
def ending_tidily() -> Iterator[None]:
    """Let a termination signal end the command as Ctrl-C does."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


@contextlib.contextmanager
def listener(verbose: bool = False) -> Iterator[Listener]:
    """Show a check's progress on a terminal, and let a termination signal end it as tidily as Ctrl-C does."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(ending_tidily())
        told = Listener(
            notice=lambda text: say(f"tpuready: {text}"), output=say if verbose else None, reports_interrupt=True
        )
        if sys.stderr and sys.stderr.isatty() and not verbose:
            from rich.console import Console
            from rich.text import Text

            status = stack.enter_context(Console(stderr=True).status("starting"))

            def progress(text: str) -> None:
                status.update(Text("".join(filter(str.isprintable, masked(text)))))

            told = replace(told, progress=progress)
        yield told
