"""No network unless allowed, tried only against a server that the test starts."""

import json
import socket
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


def test_the_program_reaches_its_own_server(world, family):
    code = """
import socket
server = socket.create_server(("127.0.0.1", 0))
socket.create_connection(server.getsockname()).send(b"hello")
print(server.accept()[0].recv(5).decode())
"""
    assert world.run(code) == "hello"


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
