"""Peers with the same user id on the same host and network, but in another container."""

import contextlib
import fcntl
import os
import socket
import struct

import pytest

import headrace
from support import wire
from support.child import say, wait_for_test
from support.deployments import measured_units
from support.hosts import CONTAINERS, call_in, container, host
from support.waiting import PATIENCE, in_background

TOKEN = "right-secret"
SET_INTERFACE_FLAGS = 0x8914
HELLO = wire.frame(wire.REQUESTS["Hello"], wire.field(2, bytes(32)))


@pytest.fixture(autouse=True)
def no_token(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setenv("TMPDIR", str(tmp_path))


@pytest.fixture
def serve(processes):
    def serve(prefix):
        def run():
            with headrace.serve("16M", token=TOKEN) as server:
                say(server.address)
                wait_for_test()

        return call_in(processes, prefix, run).hear()

    return serve


@pytest.fixture
def visit(processes):
    """How a client fares with each token."""

    def visit(prefix, address, tokens):
        def attempt(token):
            try:
                with headrace.connect(address, token=token) as client:
                    client.partition("train").put({"x": [b"value"]}, ["a"])
                    assert client.partition("train").get(["a"]) == {"x": [b"value"]}
                    with open("/proc/self/maps") as maps:
                        return "shared memory" if "/memfd:headrace" in maps.read() else "tcp"
            except headrace.AuthenticationError as error:
                return next(cause for cause in ("no token", "wrong token") if cause in str(error))

        return call_in(processes, prefix, lambda: [attempt(token) for token in tokens]).hear()

    return visit


def name_in(challenge):
    """Of the server's Unix socket."""
    return f"\0headrace-{challenge[-8:][::-1].hex()}"


@pytest.mark.parametrize("kind", CONTAINERS)
@pytest.mark.parametrize("inside", ["client", "server"])
def test_another_container_needs_the_token_and_then_gets_shared_memory(serve, visit, kind, inside):
    server, client = (container(kind) if it == inside else [] for it in ("server", "client"))
    outcomes = visit(client, serve(server), [None, "wrong-secret", TOKEN])
    assert outcomes == ["no token", "wrong token", "shared memory"]


def test_another_process_of_the_same_container_needs_no_token(processes, serve, visit):
    assert visit([], serve([]), [None]) == ["shared memory"]

    def both_inside():
        with headrace.serve("16M", token=TOKEN) as server:
            return [unit["transport"] for unit in measured_units(server.address)]

    assert call_in(processes, container(), both_inside).hear() == ["shm"]


def test_the_server_does_not_take_a_clients_word_that_it_needs_no_token(serve):
    """The client is in another container, and answers with the server's own badge."""
    with wire.open_socket(serve(container("mount"))) as over_tcp, socket.socket(socket.AF_UNIX) as peer:
        over_tcp.sendall(HELLO)
        peer.connect(name_in(wire.receive(over_tcp)[2]))
        peer.sendall(HELLO)
        _, kind, challenge = wire.receive(peer)
        assert kind == wire.CHALLENGE
        peer.sendall(wire.frame(wire.REQUESTS["Proof"], wire.field(2, challenge[-1])))
        _, kind, message = wire.receive(peer)
        assert (kind, b"wrong token" in message) == (wire.FAILURE, True)


@pytest.mark.parametrize("listener_is", ["in another container", "here, but with no badge"])
def test_a_local_listener_that_does_not_know_the_token_gets_no_request(processes, listener_is):
    incarnation = os.urandom(8)
    challenge = wire.frame(wire.CHALLENGE, wire.field(1, bytes(32)) + b"\x11" + incarnation + wire.field(3, 1))

    def pretend():
        with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(socket.AF_UNIX) as local:
            local.bind(f"\0headrace-{incarnation[::-1].hex()}")
            local.listen()
            say(f"127.0.0.1:{tcp.getsockname()[1]}")
            with tcp.accept()[0] as first:
                wire.receive(first)
                first.sendall(challenge)
                with local.accept()[0] as second:
                    # A hello with no nonce expects a welcome at once.
                    if wire.receive(second)[2]:
                        second.sendall(challenge)
                        wire.receive(second)
                    second.sendall(wire.frame(wire.WELCOME))
                    wire.receive(first)
                    first.sendall(wire.frame(wire.WELCOME))
                    return second.recv(1)

    listener = call_in(processes, container() if "container" in listener_is else [], pretend)
    with pytest.raises(headrace.AuthenticationError, match="the server does not know the token"):
        headrace.connect(listener.hear(), token=TOKEN)
    assert listener.hear() == b""


def test_a_listener_under_a_distant_servers_name_cannot_have_that_server_answer_for_it(processes, tmp_path):
    """The server has a network of its own, and hands the test connections to its TCP port."""
    door = str(tmp_path / "door")

    def distant():
        fcntl.ioctl(socket.socket(), SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", 1))
        with headrace.serve("16M", token=TOKEN) as server, socket.socket(socket.AF_UNIX) as test:
            test.connect(door)
            ways = [socket.create_connection(wire.split_address(server.address)) for _ in range(2)]
            socket.send_fds(test, [b"."], [way.fileno() for way in ways])
            wait_for_test()

    def pass_on(client, server):
        server.sendall(client.recv(4096))
        _, kind, message = wire.receive(server)
        return kind, message

    with contextlib.ExitStack() as stack:
        keep = stack.enter_context
        entrance, local = keep(socket.socket(socket.AF_UNIX)), keep(socket.socket(socket.AF_UNIX))
        tcp = keep(socket.create_server(("127.0.0.1", 0)))
        for listener in (entrance, local, tcp):
            listener.settimeout(PATIENCE)
        entrance.bind(door)
        entrance.listen()
        call_in(processes, host(tmp_path, options=["--net"]), distant)
        direct, relayed = (
            keep(socket.socket(fileno=it)) for it in socket.recv_fds(keep(entrance.accept()[0]), 1, 2)[1]
        )

        connecting = in_background(lambda: headrace.connect(f"127.0.0.1:{tcp.getsockname()[1]}", token=TOKEN))
        over_tcp = keep(tcp.accept()[0])
        kind, challenge = pass_on(over_tcp, direct)
        local.bind(name_in(challenge))
        local.listen()
        over_tcp.sendall(wire.frame(kind, challenge))

        over_local = keep(local.accept()[0])
        over_local.sendall(wire.frame(*pass_on(over_local, relayed)))
        kind, message = pass_on(over_local, relayed)
        assert (kind, b"wrong token" in message) == (wire.FAILURE, True)
        over_local.sendall(wire.frame(kind, message))
        # The client goes on over TCP.
        kind, message = pass_on(over_tcp, direct)
        assert kind == wire.WELCOME
        over_tcp.close()
        assert isinstance(connecting.exception(PATIENCE), headrace.UnavailableError)
