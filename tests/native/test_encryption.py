"""What somebody on the wire between a client and its own server can see and change."""

import contextlib
import os
import random
import sys

import pytest

import headrace
import transfer_queue as tq
from support import wire
from support.deployments import MIB
from support.ports import lasting_address
from support.processes import run_command
from support.tap import Tap

KEY, TAG, VALUE = "a-secret-key", "a-secret-tag", b"a-secret-value"


@pytest.fixture(autouse=True)
def over_tcp(monkeypatch):
    monkeypatch.setenv("HEADRACE_TRANSPORT", "tcp")


@contextlib.contextmanager
def tapped(**options):
    """The server advertises the tap, so that cells pass through it too."""
    with (
        Tap() as tap,
        lasting_address() as tap.target,
        headrace.serve("64MiB", advertise=tap.address, listen=tap.target, **options),
    ):
        yield tap


def secrets_seen_by(tap):
    with headrace.connect(tap.address) as client:
        train, values = client.partition("train"), [VALUE, VALUE * 100_000]
        for value in values:
            train.put({"x": [value]}, [KEY], tags={"note": TAG})
            assert (train.get([KEY]), train.list()) == ({"x": [value]}, {KEY: {"note": TAG}})
    assert sum(map(len, tap.seen)) > 2 * len(values[1])
    return [tap.has_seen(secret) for secret in [KEY.encode(), TAG.encode(), VALUE]]


@pytest.mark.parametrize(
    ("encrypt", "variable", "is_hidden"),
    [(True, "", True), (None, "1", True), (True, "0", True), (None, "", False), (False, "", False)],
)
def test_a_recording_has_no_key_tag_or_value(monkeypatch, encrypt, variable, is_hidden):
    monkeypatch.setenv("HEADRACE_ENCRYPT", variable)
    with tapped(encrypt=encrypt) as tap:
        monkeypatch.delenv("HEADRACE_ENCRYPT")
        assert secrets_seen_by(tap) == [not is_hidden] * 3


def test_a_client_can_insist(monkeypatch):
    with tapped(encrypt=False) as tap:
        monkeypatch.setenv("HEADRACE_ENCRYPT", "true")
        assert secrets_seen_by(tap) == [False] * 3


def test_a_controller_that_always_encrypts_has_its_units_do_so(processes):
    with Tap() as tap:
        tap.target = processes.reserve_address()
        controller = processes.serve("--controller-only", "--encrypt")
        processes.serve("--join", controller.address, "--advertise", tap.address, listen=tap.target)
        with headrace.connect(controller.address) as client:
            client.partition("train").put({"x": [VALUE * 1000]})
        assert (sum(map(len, tap.seen)) > 14_000, tap.has_seen(VALUE)) == (True, False)


def test_values_of_any_size_pass_whole():
    with headrace.serve("128MiB", encrypt=True) as server, headrace.connect(server.address) as client:
        train, dice = client.partition("train"), random.Random(0)
        for length in [1, 16_383, 16_384, 16_385, 262_144, 262_145, 20 * MIB]:
            values = [dice.randbytes(length), b"", dice.randbytes(length // 3)]
            train.put({"x": values}, [*"abc"], tags={"long": "t" * min(length, 500_000)})
            assert train.get([*"cba"]) == {"x": values[::-1]}
            assert len(train.list()["b"]["long"]) == min(length, 500_000)


@pytest.mark.parametrize("in_request", [True, False], ids=["put", "get"])
def test_a_flipped_byte_is_an_error(in_request):
    def flip(is_request, _, piece):
        is_bulk = is_request == in_request and len(piece) > 10_000
        return piece[:5000] + bytes([piece[5000] ^ 1]) + piece[5001:] if is_bulk else piece

    with tapped(encrypt=True) as tap, headrace.connect(tap.address) as client:
        train, untouched = client.partition("train"), tap.change
        train.put({"x": [bytes(MIB)]}, ["k"])
        tap.change = flip
        with pytest.raises(
            headrace.UnavailableError, match="lost storage unit" if in_request else "changed on their way"
        ):
            train.put({"x": [b"1" * MIB]}, ["k"]) if in_request else train.get(["k"])
        tap.change = untouched
        assert train.get(["k"]) == {"x": [bytes(MIB)]}


def with_field(frame, number, value):
    kind, message = wire.unwrap(frame[wire.HEADER.size :])
    return wire.frame(kind, message + wire.field(number, value))


def test_a_client_that_is_not_on_the_servers_host_gets_tls_through_a_tunnel_too():
    """The tap stands in for what such a client says. Its own signature then shows the change."""
    with tapped() as tap:
        tap.change = lambda is_request, count, piece: with_field(piece, 3, 1) if is_request and not count else piece
        with pytest.raises(headrace.AuthenticationError):
            headrace.connect(tap.address)
        assert any(b"\x16\x03\x01" in stream for stream in tap.seen)


def test_nobody_without_the_token_can_talk_a_client_out_of_it(monkeypatch):
    def strip(is_request, count, piece):
        return piece if count else with_field(piece, 4 if is_request else 5, 0)

    for encrypt, variable in [(True, ""), (False, "1")]:
        with tapped(encrypt=encrypt) as tap:
            monkeypatch.setenv("HEADRACE_ENCRYPT", variable)
            tap.change = strip
            with pytest.raises((headrace.AuthenticationError, headrace.UnavailableError)):
                headrace.connect(tap.address)


def test_a_wrong_token_is_named():
    with (
        headrace.serve("1MiB", encrypt=True) as server,
        pytest.raises(headrace.AuthenticationError, match="wrong token"),
    ):
        headrace.connect(server.address, token="another")


def test_transfer_queue_has_the_setting(monkeypatch):
    # Without Ray, it starts a server in this process.
    monkeypatch.setitem(sys.modules, "ray", None)
    tq.init({"backend": {"SimpleStorage": {"encrypt": True}}})
    try:
        with Tap(os.environ["HEADRACE_ADDRESS"]) as tap, headrace.connect(tap.address) as client:
            client.partition("train").put(keys=[KEY])
        assert (tap.has_seen(KEY.encode()), [*tq.kv_list("train")["train"]]) == (False, [KEY])
    finally:
        tq.close()


def test_bad_settings_are_named(monkeypatch):
    with pytest.raises(headrace.InvalidInputError, match="`encrypt` must be a bool"):
        headrace.serve(encrypt="no")
    assert run_command("serve", "--encrypt", "--no-encrypt").returncode == 2
    monkeypatch.setenv("HEADRACE_ENCRYPT", "maybe")
    with pytest.raises(headrace.InvalidInputError, match='HEADRACE_ENCRYPT is "maybe"'):
        headrace.serve()
