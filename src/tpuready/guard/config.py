"""What tpuready tells the supervisor and the child; both cross as JSON lists."""

from typing import NamedTuple

READY = b"ready"
IN_MEMORY = "in-memory"  # this name in the scratch folder says that the writes go to memory that only the child sees
STATE_VARIABLE = "TPUREADY_GUARD_STATE"


class SupervisorConfig(NamedTuple):
    """What the supervisor is to set up, and its ends of three pipes."""

    kind: str
    scratch: str
    folder: str
    places: list[str]  # other folders in which writes are likely
    maps: dict[str, str]
    allow_network: bool
    mark: str
    lifeline: int = -1  # becomes readable when the child must die
    orders: int = -1  # brings the command and its environment
    report: int = -1  # takes READY, or the reason why the guard could not be set up


class State(NamedTuple):
    """The guard that the child runs in."""

    kind: str
    scratch: str
    allow_network: bool
    mark: str  # a word that is in the environment or the arguments of each of its processes
