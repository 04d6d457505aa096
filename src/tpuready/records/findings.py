"""What a check concludes: findings, steps, what went unchecked, and the verdict."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

Severity = Literal["error", "warning", "note"]
Verdict = Literal["blocked", "suspect", "inconclusive", "ready"]
Shape = tuple[int | None, ...] | None
"""A tensor's dimensions; None stands for an unknown dimension, or for an unknown rank."""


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


@dataclass(frozen=True)
class Related:
    """A second place that helps to understand a finding."""

    location: Location
    message: str


@dataclass(frozen=True)
class Finding:
    """One cause of trouble, at the user's line."""

    code: str
    severity: Severity
    message: str
    help: str
    location: Location
    label: str = ""
    """A few words printed under the marked source."""
    related: tuple[Related, ...] = ()
    goes_wrong: bool = False
    """A warning about a result that was seen to be wrong, not only slow: it makes the verdict `suspect`."""
    fixable: bool = False
    facts: Mapping[str, Any] = field(default_factory=dict, compare=False)
    """The values behind the message, for repairs. They are not part of any report format."""


@dataclass(frozen=True)
class TensorInfo:
    """A tensor's shape and dtype."""

    shape: Shape
    dtype: str


@dataclass(frozen=True)
class MemoryParts:
    """What one core's memory holds at a step's fullest moment. Only `padding_bytes` counts any padding."""

    state_bytes: int
    """The weights, the optimizer's state, and constants."""
    input_bytes: int
    output_bytes: int
    """The results that are not written over an argument."""
    temporary_bytes: int
    padding_bytes: int


@dataclass(frozen=True)
class LiveTensor:
    """A large tensor that is alive at a step's fullest moment, or `count` like ones from one line."""

    name: str
    """The layer or the operation that made it."""
    tensor: TensorInfo
    size_bytes: int
    """The size of all of them, with padding."""
    padding_bytes: int = 0
    count: int = 1
    location: Location | None = None


@dataclass(frozen=True)
class Step:
    """One distinct computation sent to the TPU. Inputs and memory are per core."""

    name: str
    inputs: tuple[TensorInfo, ...]
    compiled: bool
    memory_bytes: int | None
    capacity_bytes: int
    estimated: bool = False
    """The memory figure is not a finished compile's: it comes from a model of the TPU, or from memory planning."""
    temporary_bytes: int | None = None
    """The part of `memory_bytes` that is neither an argument nor a result."""
    memory_range_bytes: tuple[int, int] | None = None
    memory_parts: MemoryParts | None = None
    largest_tensors: tuple[LiveTensor, ...] = ()


@dataclass(frozen=True)
class Unchecked:
    """Something that the check could not, or chose not to, look at."""

    code: str
    message: str
    fatal: bool = False
    """It keeps the verdict from being `ready`."""


@dataclass(frozen=True)
class Stage:
    """The tensors at one stage on the way through a step: data set, global batch, per-core batch or a layer."""

    step: str
    name: str
    tensors: tuple[TensorInfo, ...]
    location: Location | None = None


@dataclass(frozen=True)
class Report:
    """The result of a check."""

    verdict: Verdict
    tpu: str
    compiler: str | None
    findings: tuple[Finding, ...] = ()
    steps: tuple[Step, ...] = ()
    unchecked: tuple[Unchecked, ...] = ()
    stages: tuple[Stage, ...] = ()
    """Filled only when shapes were asked for."""
    reason: str | None = None
    """Why the verdict is `inconclusive`, and what to do about it. It is also listed in `unchecked`."""
    finished: bool = False
    """The program ran to its end, with no exception that it did not catch."""

    def exit_code(self, strict: bool = False) -> int:
        """Return the command's exit code; with `strict`, a warning fails a ready program."""
        if self.verdict == "ready":
            return int(strict and any(finding.severity == "warning" for finding in self.findings))
        return 3 if self.verdict == "inconclusive" else 1
