"""Refuse what the view cannot contain: the network, and programs and writes that went around the redirects."""

import ipaddress
import os
import socket
import sys
from collections.abc import Callable
from typing import Any

from tpuready.guard import notes, refusals, sqlite
from tpuready.guard.patching import Function
from tpuready.guard.python_io import WRITE_FLAGS
from tpuready.guard.subprocesses import BOOTSTRAP
from tpuready.guard.system import path_of
from tpuready.guard.view import View
from tpuready.patching import Patcher

_STARTS = ("os.system", "os.spawn", "os.startfile")
_CHANGES = ("os.chmod", "os.chown", "os.chflags", "os.utime", "os.setxattr", "os.removexattr")
_SENDS = ("socket.connect", "socket.sendto", "socket.sendmsg")
_LOOK_UPS = ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr")


def install(view: View, patcher: Patcher, allow_network: bool) -> None:
    """Watch Python's audit events for the rest of this process."""
    writes = _Writes(view)

    def check_send(_: object, address: Any) -> None:
        if isinstance(address, tuple):
            allowed = _is_local(address[0]) and str(address[1]) in notes.read(view.scratch, notes.PORTS)
        else:
            allowed = address is None or not view.exposes(os.fsdecode(address))
        if not allowed:
            raise refusals.refuse(refusals.NETWORK)

    checks: dict[str, Callable[..., object]] = {
        **dict.fromkeys(_STARTS, _refuse_subprocess),
        **dict.fromkeys(("os.exec", "os.posix_spawn"), _check_start),
        **dict.fromkeys(_CHANGES, writes.attributes),
        **dict.fromkeys(("os.remove", "os.rmdir"), writes.name),
        "open": lambda path, _, flags: writes.content(path) if flags & WRITE_FLAGS else None,
        "os.truncate": lambda path, _: writes.content(path),
        "os.mkdir": lambda path, _, folder: writes.name(path, folder),
        "os.symlink": lambda _, path, folder: writes.name(path, folder),
        "os.rename": writes.rename,
        "os.link": writes.link,
        "sqlite3.connect/handle": writes.connection,
    }
    if not allow_network:
        checks |= dict.fromkeys(_SENDS, check_send) | dict.fromkeys(_LOOK_UPS, _check_look_up)

    def hook(event: str, args: tuple[Any, ...]) -> None:
        if event in checks:
            checks[event](*args)

    sys.addaudithook(hook)
    _watch_servers(view, patcher)


class _Writes:
    """Each method raises if the system, given these very arguments, would change something real."""

    def __init__(self, view: View) -> None:
        self._view = view

    def content(self, path: Any) -> None:
        if path and not isinstance(path, int) and self._view.exposes(os.fsdecode(path)):
            raise refusals.refuse(refusals.WRITE, path)

    def name(self, path: Any, folder: int | None = None) -> None:
        if folder is not None and folder >= 0:
            path = os.path.join(path_of(folder) or "", os.fsdecode(path))
        if path and self._view.exposes(os.fsdecode(path), follow=False):
            raise refusals.refuse(refusals.WRITE, path)

    def attributes(self, path: Any, *_: object) -> None:
        if isinstance(path, int):
            if self._view.exposes_descriptor(path):
                raise refusals.refuse(refusals.WRITE)
        elif path and self._view.is_real(os.fsdecode(path)):
            raise refusals.refuse(refusals.WRITE, path)

    def rename(self, src: Any, dst: Any, src_folder: int, dst_folder: int) -> None:
        self.name(src, src_folder)
        self.name(dst, dst_folder)

    def link(self, src: Any, dst: Any, _: int, dst_folder: int) -> None:
        self.attributes(src)
        self.name(dst, dst_folder)

    def connection(self, connection: object) -> None:
        if not sqlite.is_redirected(connection):
            raise refusals.refuse(refusals.WRITE)


def _watch_servers(view: View, patcher: Patcher) -> None:
    """Note the ports that the program serves, which all its processes may reach; keep its socket files in the view."""

    @patcher.around(socket.socket, "bind")
    def bind(original: Function, server: socket.socket, address: Any) -> None:
        if not isinstance(address, tuple) and (path := os.fsdecode(address))[:1] not in ("", "\0"):
            # The name stays as it is, because the one in the view may be too long for a socket.
            view.entry(path)
            _Writes(view).name(path)
        original(server, address)
        if isinstance(address, tuple):
            notes.add(view.scratch, notes.PORTS, str(server.getsockname()[1]))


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
