"""Where something stands in the user's files."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Location:
    """A place in the user's source. Lines and cells count from 1, columns are characters and count from 0."""

    path: str
    line: int
    cell: int | None = None
    column: int | None = field(default=None, compare=False)
    end_column: int | None = field(default=None, compare=False)

    def __str__(self) -> str:
        return f"{self.path}:{self.line}" if self.cell is None else f"{self.path}:cell {self.cell}:{self.line}"
