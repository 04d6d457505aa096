"""What came after JAX's back end had started, and should have come before."""

from dataclasses import dataclass
from typing import Literal

from tpuready.records.codes import Facts
from tpuready.records.observations import Stack


@dataclass(frozen=True)
class TooLate:
    """A call, an option of JAX's or an environment variable that the back end reads only as it starts."""

    kind: Literal["call", "option", "variable"]
    name: str
    stack: Stack
    started: Stack
    """The first use of the devices."""
    settings: Stack = ()
    """The user's lines that were running when the environment or an option of JAX's was set since then."""


@dataclass(frozen=True)
class LateStart(Facts):
    """`start-up-order`. The stack is that of the late statement."""

    name: str
    started: Stack
    settings: Stack = ()

    @property
    def subject(self) -> object:
        return self.name
