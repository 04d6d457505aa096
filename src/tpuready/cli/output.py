"""Choices of output that several commands share."""

import contextlib
import os
import sys
import traceback
from collections.abc import Iterator
from enum import StrEnum
from typing import Annotated, Any

import typer

from tpuready.masking import masked
from tpuready.records.errors import UsageError

ParseError: Any = typer.BadParameter.__base__
"""What Typer raises for a wrong command line. It exports only this subclass."""


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


FormatOption = Annotated[Format, typer.Option("--format", help="The form of the output.")]


def use_colour() -> bool:
    """Say whether standard output is a terminal whose user has not turned colour off."""
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def write(text: str) -> None:
    """Print to standard output, with escapes for the characters that its encoding lacks."""
    encoding = sys.stdout.encoding or "utf-8"
    print(text.rstrip("\n").encode(encoding, "backslashreplace").decode(encoding))


@contextlib.contextmanager
def one_line_errors() -> Iterator[None]:
    """End the process with one line and exit code 2 on wrong usage, and quietly on Ctrl-C."""
    try:
        yield
    except (UsageError, ParseError) as error:
        print(masked(f"tpuready: {getattr(error, 'format_message', error.__str__)()}"), file=sys.stderr)
        sys.exit(2)
    except (KeyboardInterrupt, typer.Abort):
        sys.exit(130)
    except Exception:
        print(masked(traceback.format_exc()), end="", file=sys.stderr)
        sys.exit(1)
