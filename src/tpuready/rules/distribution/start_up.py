"""Set-up that comes after JAX's back end has started."""

from collections.abc import Iterator

from tpuready.records.codes import Code
from tpuready.records.evidence import Evidence
from tpuready.records.failures import Raised
from tpuready.records.findings import Finding
from tpuready.records.start_up import LateStart, TooLate
from tpuready.rules.discovery import rule
from tpuready.rules.wording import notes

_REMEDY = "move it above the first use of JAX's devices; asking for them, or making any array, starts the back end"


@rule(rank=1)
def late_set_up(evidence: Evidence) -> Iterator[Finding]:
    """Report it with the line that started the back end, which JAX's own error does not name."""
    for seen in evidence.of(TooLate):
        place = evidence.place(seen.stack)
        raised = next((each for each in evidence.of(Raised) if _is_refusal(each, seen)), None)
        if raised:
            outcome = f"so it raises {raised.types[0]}"
        elif seen.kind != "call":
            outcome = "so it has no effect"
        elif evidence.tpu.hosts > 1:
            outcome = "so it raises; the program catches that, and its hosts never get the service that Orbax needs"
        else:
            continue  # one host does without it
        subject = f"{seen.name} is {'called' if seen.kind == 'call' else 'set'}"
        yield Finding(
            Code.START_UP_ORDER,
            "error" if raised else "warning",
            f"{subject} after JAX's back end has started, {outcome}",
            _REMEDY,
            place,
            related=notes(place, (seen.started[-1] if seen.started else None, "the back end starts here")),
            facts=LateStart(seen.name, seen.started, seen.settings, raised=raised, stack=seen.stack),
        )


def _is_refusal(raised: Raised, seen: TooLate) -> bool:
    return raised.stack[-1:] == seen.stack[-1:] and "RuntimeError" in raised.types
