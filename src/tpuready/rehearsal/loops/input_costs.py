"""Measuring the CPU time of an input pipeline, on the batches that the rehearsal reads anyway."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from tpuready.records.calling import BatchesRead
from tpuready.records.location import Location
from tpuready.records.observations import Stack
from tpuready.rehearsal.loops.counts import StepCounts
from tpuready.rehearsal.session import Part, Session


class InputCosts(Part):
    """Keeps the first pass over the data at each line, and reports them when the program is over."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._read: dict[Location, BatchesRead] = {}
        session.hooks.program_ended.add(self._report)

    def measured(
        self, batches: Iterator[Any], place: Location | None, stacks: Callable[[], tuple[Stack, ...]]
    ) -> Iterator[Any]:
        """Return the same batches. `stacks` says where the steps that they feed are called."""
        if place is None or place in self._read:
            return batches
        self._read[place] = BatchesRead(place, (), 0, 0.0)
        return self._measured(batches, place, stacks)

    def _measured(
        self, batches: Iterator[Any], place: Location, stacks: Callable[[], tuple[Stack, ...]]
    ) -> Iterator[Any]:
        counts, first_seconds, clock = self._session.part(StepCounts), None, time.process_time()
        for batch in batches:
            seconds = time.process_time() - clock
            if first_seconds is None:
                first_seconds = seconds  # it may have filled a shuffle buffer
            else:
                self._add(place, seconds)
            clock, own, steps = time.process_time(), time.thread_time(), counts.steps
            yield batch
            if not self._read[place].stacks:
                self._read[place] = replace(self._read[place], stacks=stacks())
            # Threads that prefetch have gone on meanwhile. Their time cannot be told from that of a step.
            clock = clock + time.thread_time() - own if counts.steps == steps else time.process_time()
        if first_seconds is not None:
            self._add(place, first_seconds)  # the buffer has been used up

    def _add(self, place: Location, seconds: float) -> None:
        read = self._read[place]
        self._read[place] = replace(read, batches=read.batches + 1, cpu_seconds=read.cpu_seconds + seconds)

    def _report(self) -> None:
        for read in self._read.values():
            if read.batches:
                self._session.emit(read)
