"""Where a statement's lines end, so that IPython's commands can be found in one pass over a cell."""

import tokenize
from collections.abc import Iterator, Sequence


def continued_to(lines: Sequence[str], row: int) -> int:
    """Return the last row of a command, which only a backslash continues."""
    while row + 1 < len(lines) and lines[row].endswith("\\"):
        row += 1
    return row


def statement_end(lines: Sequence[str], row: int) -> int:
    """Return the last row of the Python that starts at `row`, through brackets, strings and backslashes."""
    last = row

    def read() -> Iterator[str]:
        nonlocal last
        for last in range(row, len(lines)):
            yield lines[last] + "\n"

    if not lines[row].strip() or lines[row].lstrip().startswith("#"):
        return row
    try:
        for token in tokenize.generate_tokens(read().__next__):
            if token.type == tokenize.NEWLINE:
                break
    except (tokenize.TokenError, SyntaxError, ValueError, SystemError):
        pass  # broken code, which syntax_errors reports
    return last
