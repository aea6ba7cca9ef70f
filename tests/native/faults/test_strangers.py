"""Peers of another version, or without the token, on each kind of connection."""

import contextlib
import hmac
import socket

import pytest

import headrace
from support import wire
from support.deployments import status
from support.processes import run_command
from support.proxied_units import proxied_transfers
from support.proxy import Proxy
from support.waiting import PATIENCE, in_background, wait_until

TOKEN = "right-secret"
# What each service would act on, had the peer been admitted.
FIRST_REQUESTS = {"controller": "List", "unit": "Measure", "bulk": "Read", "link": "Join"}


@pytest.fixture(autouse=True)
def over_tcp(monkeypatch):
    monkeypatch.setenv("HEADRACE_TRANSPORT", "tcp")
    monkeypatch.setenv("HEADRACE_TOKEN", TOKEN)


@contextlib.contextmanager
def challenged(address, service):
    """Gives the socket, and a function that makes the proof of a token."""
    hello = (wire.field(1, wire.SERVICES[service]) if wire.SERVICES[service] else b"") + wire.field(2, bytes(32))
    with wire.open_socket(address) as peer:
        peer.sendall(wire.frame(wire.REQUESTS["Hello"], hello))
        _, kind, challenge = wire.receive(peer)
        assert kind == wire.CHALLENGE
        transcript = b"".join(wire.varint(len(message)) + message for message in (hello, challenge))
        yield peer, lambda token: proof(hmac.digest(token.encode(), b"client" + transcript, "sha256"))


def proof(signature):
    return wire.frame(wire.REQUESTS["Proof"], wire.field(1, signature))


def assert_closed(peer):
    with contextlib.suppress(ConnectionResetError):
        assert peer.recv(1) == b""


@pytest.mark.parametrize("service", wire.SERVICES)
def test_each_service_admits_only_a_fresh_proof_of_the_token(address, service):
    with challenged(address, service) as (peer, prove):
        overheard = prove(TOKEN)
        peer.sendall(overheard)
        assert wire.receive(peer)[1] == wire.WELCOME
    attempts = [
        (lambda prove: prove("wrong-secret"), b"wrong token"),
        (lambda prove: overheard, b"wrong token"),
        (lambda prove: proof(b""), b"wrong token"),
        (lambda prove: b"", b"something other than Proof"),
    ]
    for attempt, reason in attempts:
        with challenged(address, service) as (peer, prove):
            peer.sendall(attempt(prove) + wire.frame(wire.REQUESTS[FIRST_REQUESTS[service]]))
            _, kind, message = wire.receive(peer)
            assert (kind, reason in message) == (wire.FAILURE, True)
            assert_closed(peer)


@pytest.mark.parametrize("direction", ["change_request", "change_reply"])
def test_a_bulk_connection_that_fails_its_proof_moves_no_bytes(direction):
    def spoil(service, piece):
        is_proof = service == wire.SERVICES["bulk"] and wire.unwrap(piece[wire.HEADER.size :])[0] != wire.CHALLENGE
        return piece[:-1] + bytes([piece[-1] ^ 1]) if is_proof else piece

    with proxied_transfers() as it:
        setattr(it.proxy, direction, spoil)
        with pytest.raises(headrace.AuthenticationError, match=r"storage unit 1.*token"):
            # A short value would go with its request.
            it.train.put({"x": [b"secret" * 1000]}, ["a"])
        assert it.train.list() == {}


def test_a_unit_with_the_wrong_token_or_none_does_not_join_or_keep_trying(address, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    for change in [lambda: monkeypatch.setenv("HEADRACE_TOKEN", "wrong"), lambda: monkeypatch.delenv("HEADRACE_TOKEN")]:
        change()
        finished = run_command("serve", "--join", address, "--memory", "16M", "--wait", "3600")
        assert (finished.returncode, finished.stdout) == (1, "")
        assert "set HEADRACE_TOKEN" in finished.stderr
    monkeypatch.setenv("HEADRACE_TOKEN", TOKEN)
    assert len(status(address)["units"]) == 1


def test_a_unit_does_not_rejoin_a_controller_that_has_another_token(processes, monkeypatch):
    controller = processes.serve("--controller-only")
    unit = processes.serve("--join", controller.address, "--memory", "16M")
    controller.crash()
    monkeypatch.setenv("HEADRACE_TOKEN", "another-secret")
    processes.serve("--controller-only", listen=controller.address)
    assert unit.wait(PATIENCE) == 1
    assert status(controller.address)["units"] == []


def test_a_server_that_does_not_know_the_token_is_not_trusted():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        connecting = in_background(headrace.connect, f"127.0.0.1:{listener.getsockname()[1]}")
        with listener.accept()[0] as client:
            wire.receive(client)
            client.sendall(wire.frame(wire.CHALLENGE, wire.field(1, bytes(32))))
            _, _, clients_own_proof = wire.receive(client)
            client.sendall(wire.frame(wire.WELCOME, clients_own_proof))
            with pytest.raises(headrace.AuthenticationError, match="the server does not know the token"):
                connecting.result(PATIENCE)


BOTH_VERSIONS = f"the peer speaks protocol version 999 and this side version {wire.VERSION}"


def as_another_version(service, frame):
    return frame[:2] + (999).to_bytes(2, "little") + frame[4:]


def test_a_server_tells_a_peer_of_another_version_and_its_own_log(processes, tmp_path):
    with (tmp_path / "log").open("w") as log:
        server = processes.serve("--memory", "16M", stderr=log)
    with wire.open_socket(server.address) as peer:
        peer.sendall(wire.frame(wire.REQUESTS["Hello"], version=999))
        version, kind, message = wire.receive(peer)
        assert (version, kind, BOTH_VERSIONS.encode() in message) == (wire.VERSION, wire.FAILURE, True)
        assert_closed(peer)
    wait_until(lambda: BOTH_VERSIONS in (tmp_path / "log").read_text())


@pytest.mark.parametrize("direction", ["change_request", "change_reply"])
def test_clients_and_units_name_both_versions_and_do_not_keep_trying(address, direction):
    with Proxy(address) as proxy:
        setattr(proxy, direction, as_another_version)
        with pytest.raises(headrace.InvalidInputError, match=f"{proxy.address}.*{BOTH_VERSIONS}"):
            headrace.connect(proxy.address)
        finished = run_command("serve", "--join", proxy.address, "--memory", "16M", "--wait", "3600")
        assert (finished.returncode, BOTH_VERSIONS in finished.stderr) == (1, True)
