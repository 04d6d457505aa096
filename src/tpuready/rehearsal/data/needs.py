"""What earlier rehearsals of the program stopped for, and asking for a repeat that has more."""

from collections.abc import Callable

from tpuready.records.failures import Raised
from tpuready.records.needs import Kind, Need
from tpuready.rehearsal.session import Session


def known(session: Session, kind: Kind) -> dict[str, int]:
    """Return the needs of one kind that this rehearsal started with: the number of each, by its name."""
    return {need.name: need.number for need in session.job.needs if need.kind == kind}


def ask(session: Session, kind: Kind, name: str, number: int = 0) -> None:
    """Report a need. The parent repeats the rehearsal if it is a new one."""
    session.emit_once(Need(kind, name, number))


def on_failure(session: Session, learn: Callable[[BaseException, Raised], object]) -> None:
    """Let a guess learn from each failure that it may have caused."""

    def listener(error: BaseException, raised: Raised) -> Raised:
        if not (raised.missed or raised.withheld or isinstance(error, ImportError | NameError)):
            learn(error, raised)
        return raised

    session.hooks.failed.add(listener)
