"""No network unless allowed, tried only against a server that the test starts."""

import ctypes
import errno
import json
import os
import socket
import struct
import urllib.error

import pytest

from tpuready.guard import refusals
from tpuready.guard.config import State
from tpuready.offline import NO_METADATA


@pytest.fixture
def server():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        yield server


def test_the_machines_servers_are_out_of_reach(world, kind, server):
    url = "http://{}:{}/".format(*server.getsockname())
    fetch = f"import urllib.request as r; r.build_opener(r.ProxyHandler({{}})).open({url!r}, timeout=10)"
    assert world.refusal(fetch) == refusals.NETWORK
    with pytest.raises(BlockingIOError):
        server.accept()


def test_the_network_can_be_allowed(world, kind, server):
    world.run(f"import socket; socket.create_connection({server.getsockname()}).send(b'hello')", allow_network=True)
    with server.accept()[0] as connection:
        connection.setblocking(True)
        assert connection.recv(5) == b"hello"


def test_the_program_reaches_its_own_server(world, kind):
    code = """
import socket
server = socket.create_server(("127.0.0.1", 0))
socket.create_connection(server.getsockname()).send(b"hello")
print(server.accept()[0].recv(5).decode())
"""
    assert world.run(code) == "hello"


@pytest.mark.only_on("linux", reason="abstract sockets are Linux's")
def test_the_program_reaches_its_own_abstract_socket_and_no_other(world, kind):
    name = f"\0tpuready-test-{os.getpid()}"
    code = f"""
import socket
server = socket.socket(socket.AF_UNIX)
server.bind({name + "-own"!r}), server.listen()
socket.socket(socket.AF_UNIX).connect({name + "-own"!r})
try:
    socket.socket(socket.AF_UNIX).connect({name!r})
except OSError as error:
    print(inside.refusal(error))
"""
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(name)
        server.listen()
        assert world.run(code) == refusals.NETWORK


def test_native_code_sends_no_datagram_to_the_machines_servers(world, by_default):
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 0))
        server.setblocking(False)
        code = f"""
import contextlib, ctypes, socket, struct
client, (host, port) = socket.socket(type=socket.SOCK_DGRAM), {server.getsockname()}
address = struct.pack("H", socket.AF_INET) + struct.pack("!H4s8x", port, socket.inet_aton(host))
ctypes.CDLL(None).sendto(client.fileno(), b"x", 1, 0, address, len(address))
with contextlib.suppress(OSError):
    client.sendmsg([b"x"], [], 0, (host, port))
"""
        world.run(code)
        with pytest.raises(BlockingIOError):
            server.recv(1)


@pytest.mark.only_on("linux", reason="seccomp is Linux's")
@pytest.mark.parametrize(
    ("family", "host"),
    [(socket.AF_INET, "192.0.2.1"), (socket.AF_INET6, "2001:db8::1"), (socket.AF_INET6, "::ffff:192.0.2.1")],
)
def test_the_verdict_on_another_host_is_that_there_is_no_network(family, host):
    """The call is only described, and never made."""
    from tpuready.guard.landlock import seccomp, system_calls

    flow = bytes(4 if family == socket.AF_INET6 else 0)
    address = ctypes.create_string_buffer(struct.pack("HH", family, 1) + flow + socket.inet_pton(family, host), 28)
    call = seccomp.Call("connect", os.getpid(), (3, ctypes.addressof(address), 28, 0, 0, 0))
    assert system_calls.verdict("/scratch", call) == errno.ENETUNREACH


def test_metadata_look_ups_are_off_even_with_a_network(world, family):
    world.env.update(dict.fromkeys(NO_METADATA, ""))
    env = json.loads(world.run("import json, os; print(json.dumps(dict(os.environ)))", allow_network=True))
    assert NO_METADATA.items() <= env.items()


def wrapped(error):
    outer = RuntimeError("cannot load the data")
    outer.__cause__ = error
    return outer


@pytest.mark.parametrize(
    "error",
    [
        urllib.error.URLError(socket.gaierror(-3, "no answer")),
        Exception("URL fetch failure on a file: None -- [Errno -3] Temporary failure in name resolution"),
        wrapped(OSError(101, "Network is unreachable")),
        ExceptionGroup("downloads", [ConnectionRefusedError(111, "Connection refused")]),
    ],
)
def test_a_failed_download_is_the_guards_only_without_a_network(error):
    assert refusals.explain(error, State("namespaces", "", False, 0)) == refusals.NETWORK
    assert refusals.explain(error, State("namespaces", "", True, 0)) is None


def test_a_plain_bug_is_not_a_refusal():
    error = wrapped(ValueError("shapes differ"))
    error.__cause__.__context__ = error
    assert refusals.explain(error, State("landlock", "", False, 0)) is None
