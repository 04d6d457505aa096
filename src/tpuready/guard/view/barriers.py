"""Refuse in Python what the view cannot contain: other programs and, where the kernel does not, the network."""

import ipaddress
import os
import socket
import sys
from collections.abc import Callable
from typing import Any

from tpuready.guard import notes, refusals
from tpuready.guard.config import State
from tpuready.guard.patching import Function
from tpuready.guard.view.files import View
from tpuready.guard.view.python_io import WRITE_FLAGS
from tpuready.guard.view.subprocesses import BOOTSTRAP
from tpuready.patching import Patcher

_STARTS = ("os.system", "os.spawn", "os.startfile")
_SENDS = ("socket.connect", "socket.sendto", "socket.sendmsg")
_LOOK_UPS = ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr")


def install(view: View, patcher: Patcher, state: State) -> None:
    """Watch Python's audit events for the rest of this process."""

    def check_write(path: Any, follow: bool = True) -> None:
        if path and not isinstance(path, int) and view.exposes(os.fsdecode(path), follow):
            raise refusals.refuse(refusals.WRITE, path)

    def check_send(_: object, address: Any) -> None:
        if address is None:
            return
        if _is_file(address):
            is_own = not view.exposes(os.fsdecode(address))
        else:
            is_here = not isinstance(address, tuple) or _is_local(address[0])
            is_own = is_here and _server_name(address) in notes.read(view.scratch, notes.SERVERS)
        if not is_own:
            raise refusals.refuse(refusals.NETWORK)

    checks: dict[str, Callable[..., object]] = {
        **dict.fromkeys(_STARTS, _refuse_subprocess),
        **dict.fromkeys(("os.exec", "os.posix_spawn"), _check_start),
    }
    if not state.allow_network:
        checks |= dict.fromkeys(_LOOK_UPS, _check_look_up)
        checks["socket.getnameinfo"] = lambda address: _check_look_up(address[0])
    if state.kind == "redirect":
        checks["open"] = lambda path, _, flags: check_write(path) if flags & WRITE_FLAGS else None
        checks |= {} if state.allow_network else dict.fromkeys(_SENDS, check_send)

    def hook(event: str, args: tuple[Any, ...]) -> None:
        if event in checks:
            checks[event](*args)

    sys.addaudithook(hook)

    @patcher.around(socket.socket, "bind")
    def bind(original: Function, server: socket.socket, address: Any) -> None:
        """Keep a socket's file in the view, and note the other servers, which all of the processes may reach."""
        if _is_file(address):
            # The name stays as it is, because the one in the view may be too long for a socket.
            view.entry(os.fsdecode(address))
            check_write(address, follow=False)
        original(server, address)
        if not _is_file(address):
            notes.add(view.scratch, notes.SERVERS, _server_name(server.getsockname()))


def _is_file(address: Any) -> bool:
    """The name of an abstract socket begins with a null, and an empty name asks for such a one."""
    return not isinstance(address, tuple) and os.fsdecode(address)[:1] not in ("", "\0")


def _server_name(address: Any) -> str:
    return str(address[1]) if isinstance(address, tuple) else repr(os.fsencode(address))


def _refuse_subprocess(*_: object) -> None:
    raise refusals.refuse(refusals.SUBPROCESS)


def _check_start(_: object, command: Any, *__: object) -> None:
    if BOOTSTRAP not in command:
        _refuse_subprocess()


def _check_look_up(host: Any, *_: object) -> None:
    if not _is_local(host):
        raise refusals.refuse(refusals.NETWORK)


def _is_local(host: Any) -> bool:
    name = os.fsdecode(host) if isinstance(host, str | bytes) else ""
    try:
        address = ipaddress.ip_address(name)
    except ValueError:
        return name in ("", "localhost")
    return address.is_loopback or address.is_unspecified
