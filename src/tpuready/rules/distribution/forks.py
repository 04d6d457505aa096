"""Forked processes that use JAX."""

from collections.abc import Iterator

from tpuready.records.codes import Code, Facts
from tpuready.records.evidence import Evidence
from tpuready.records.findings import Finding
from tpuready.records.runtime import UsedInFork
from tpuready.rules.discovery import rule
from tpuready.rules.wording import notes


@rule()
def used_in_fork(evidence: Evidence) -> Iterator[Finding]:
    """Report a process that computes with a runtime whose threads it has not inherited."""
    for seen in evidence.of(UsedInFork):
        fork = evidence.place(seen.fork)
        place = seen.location or fork
        yield Finding(
            Code.FORK_AFTER_START,
            "error",
            "a process that was forked after JAX had started uses JAX, and would hang or crash without its threads",
            "use only NumPy in worker processes, or use threads, as multiprocessing.pool.ThreadPool does; "
            'a worker that needs JAX must be started with "spawn" and JAX_PLATFORMS=cpu',
            place,
            related=notes(place, (fork, "the process is forked here")),
            facts=Facts(stack=seen.fork),
        )
