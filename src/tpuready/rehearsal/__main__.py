"""The child's entry point. The job arrives on standard input, and observations leave on standard output."""

import gc
import os
import threading
import time

from tpuready.guard import inside
from tpuready.records.observations import Position
from tpuready.rehearsal import addresses, data, frameworks
from tpuready.rehearsal.channel import Channel
from tpuready.rehearsal.runner import Runner
from tpuready.rehearsal.session import Session
from tpuready.rehearsal.steps.pipeline import Pipeline


def install(session: Session) -> None:
    """Arrange for every library to be patched when the program imports it."""
    addresses.install(session)
    data.install(session)
    frameworks.register(session)


def _report_position(session: Session) -> None:
    while True:
        time.sleep(0.5)
        if stack := session.code.main_stack():
            session.emit(Position(stack[-1]))


def main() -> None:
    """Rehearse the program, then answer the parent until it hangs up."""
    gc.set_threshold(50_000, 10, 10)  # imports and traces make millions of objects that live on
    channel = Channel()
    session = Session(channel.job(), channel.emit)
    inside.activate()
    install(session)
    threading.Thread(target=_report_position, args=(session,), daemon=True).start()
    ended = Runner(session).run()
    if not channel.is_in_fork:
        for work in session.at_end:
            with session.contained():
                work()
        session.emit(ended)
        for request in channel.requests():
            session.emit(session.part(Pipeline).resized(request))
    os._exit(0)  # frameworks can hang in their exit handlers


if __name__ == "__main__":
    main()
