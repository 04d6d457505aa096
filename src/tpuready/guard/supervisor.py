"""The process between tpuready and the child: it confines the child, outlives it and cleans up after it."""

import contextlib
import functools
import json
import os
import resource
import select
import signal
import sys
from collections.abc import Callable, Mapping
from typing import NoReturn

from tpuready.guard import linux, orphans, trees
from tpuready.guard.config import READY, SupervisorConfig

assert sys.platform != "win32"

_FORWARDED = {signal.Signals[f"SIG{name}"] for name in ("HUP", "INT", "QUIT", "TERM", "URG", "USR1", "USR2")}
_Services = Mapping[int, Callable[[], None]]
"""What to do whenever a descriptor becomes readable."""


def main() -> NoReturn:
    """Set up the guard that the first argument describes, then end the way the child ended."""
    config = SupervisorConfig(*json.loads(sys.argv[1]))
    for descriptor in (config.lifeline, config.orders, config.report):
        os.set_inheritable(descriptor, False)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.pthread_sigmask(signal.SIG_BLOCK, _FORWARDED)
    try:
        status = _run_in_namespaces(config) if config.kind == "namespaces" else _run_in_view(config)
    except OSError as error:
        _give_up(config, error)
    trees.remove(config.scratch)
    code = os.waitstatus_to_exitcode(status)
    if code < 0:
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        signal.raise_signal(-code)
    os._exit(code)


def _run_in_namespaces(config: SupervisorConfig) -> int:
    if sys.platform != "linux":
        raise OSError("namespaces need Linux")
    from tpuready.guard.namespaces import overlay, unshare

    unshare.enter(config.allow_network)
    # The first process of a namespace cannot die of its own signal, so it passes the child's status on by pipe.
    reader, writer = os.pipe()

    def init() -> None:
        overlay.enter(config.scratch, config.folder, config.places, config.maps)
        status = _supervise(_fork(config, lambda: _become_child(config)), config, {})
        os.write(writer, b"%d" % status)

    first = _fork(config, init)
    os.close(writer)
    status = _supervise(first, config, {})
    return int(os.read(reader, 16) or status)


def _run_in_view(config: SupervisorConfig) -> int:
    os.chdir(config.folder)
    adopts_orphans = False
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)
            adopts_orphans = True
    if config.kind == "landlock":
        child, services = _fork_under_landlock(config)
    else:
        child, services = _fork(config, lambda: _become_child(config)), {}
    os.chdir("/")
    status = _supervise(child, config, services)
    with contextlib.suppress(OSError):
        os.killpg(child, signal.SIGKILL)
    if adopts_orphans:
        orphans.kill_adopted()
    else:
        orphans.kill_marked(config.mark)
    return status


def _fork_under_landlock(config: SupervisorConfig) -> tuple[int, _Services]:
    if sys.platform != "linux":
        raise OSError("Landlock needs Linux")
    import socket
    from concurrent.futures import ThreadPoolExecutor

    from tpuready.guard.landlock import ruleset, seccomp, system_calls

    ours, theirs = socket.socketpair()

    def confine() -> None:
        ruleset.restrict(config.scratch)
        # The listener is handed over with a call that it would hold up, so a thread without the filter does that.
        with ThreadPoolExecutor(1) as unfiltered:
            unfiltered.submit(int).result()
            listener = seccomp.intercept(system_calls.CHANGES | (set() if config.allow_network else system_calls.SENDS))
            unfiltered.submit(socket.send_fds, theirs, [b"."], [listener]).result()
        os.close(listener)
        os.utime(config.scratch)  # this fails where the supervisor may not read the child's memory
        _become_child(config)

    child = _fork(config, confine)
    theirs.close()
    with ours:
        listeners = socket.recv_fds(ours, 1, 1)[1]
    judge = functools.partial(system_calls.verdict, config.scratch)
    return child, {listener: functools.partial(seccomp.answer, listener, judge) for listener in listeners}


def _fork(config: SupervisorConfig, work: Callable[[], None]) -> int:
    if pid := os.fork():
        return pid
    try:
        os.setpgid(0, 0)
        if sys.platform == "linux":
            linux.prctl(linux.PR_SET_PDEATHSIG, signal.SIGKILL)
        work()
    except BaseException as error:
        _give_up(config, error)
    os._exit(0)


def _give_up(config: SupervisorConfig, error: BaseException) -> NoReturn:
    reason = (str(error) or repr(error)).encode(errors="replace")
    try:
        os.write(config.report, reason)
    except OSError:
        os.write(2, reason)
    finally:
        os._exit(1)


def _become_child(config: SupervisorConfig) -> None:
    os.write(config.report, READY)
    os.close(config.report)
    with open(config.orders, "rb") as pipe:
        orders = pipe.readline()
    if orders:
        command, env = json.loads(orders)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _FORWARDED)
        os.execve(command[0], command, env)


def _supervise(child: int, config: SupervisorConfig, services: _Services) -> int:
    """Wait for a process, passing signals on and killing it when tpuready says so or dies."""
    # Whoever reads these pipes must see their end as soon as the child closes them.
    os.close(config.report)
    os.close(config.orders)
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(nowhere, descriptor)
    signals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup)
    for number in (*_FORWARDED, signal.SIGCHLD):
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    events = select.poll()
    for descriptor in (signals, config.lifeline, *services):
        events.register(descriptor, select.POLLIN)
    while True:
        pid, status = os.waitpid(-1, os.WNOHANG)
        if pid == child:
            return status
        for descriptor, event in () if pid else events.poll():
            if descriptor == config.lifeline:
                events.unregister(config.lifeline)
                os.kill(child, signal.SIGKILL)
            elif descriptor in services and event & select.POLLIN:
                services[descriptor]()
            elif descriptor in services:
                events.unregister(descriptor)
            else:
                for number in _FORWARDED.intersection(os.read(signals, 256)):
                    os.kill(child, number)
