"""What the parent asks the child to do."""

from dataclasses import dataclass

from tpuready.program import Program
from tpuready.records.hosts import Itinerary
from tpuready.records.tpus import Tpu
from tpuready.records.trials import Role


@dataclass(frozen=True)
class Job:
    """One rehearsal."""

    program: Program
    tpu: Tpu
    arguments: tuple[str, ...] = ()
    shapes: bool = False
    legacy_keras: bool = False
    allow_network: bool = False
    maps: tuple[tuple[str, str], ...] = ()
    """Pairs of what the program reads, and the absolute local folder that serves it."""
    stablehlo: str | None = None
    """The newest version of StableHLO that the compiler reads, if that is not jaxlib's own."""
    host: int = 0
    """Which of a pod's hosts the program takes itself for."""
    first_host: Itinerary | None = None
    """What the first host did, if this is the rehearsal of another."""
    extra_turns: int = 0
    """How many more turns each loop runs, in a second rehearsal that shows whether a failure depends on the cut."""
    role: Role | None = None
    """The program's part in a comparison of results."""
    is_provisional: bool = False
    """The child is a spare. Imports follow, and then a job that differs in program, turns and role alone."""
