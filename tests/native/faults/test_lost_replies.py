"""Connections that break in the middle of a call. Those that go silent instead are in `test_silence.py`."""

import pytest

import headrace
from support import wire
from support.deployments import used_bytes
from support.interrupted_changes import CHANGES, proxied
from support.proxy import Fault
from support.rows import numbered, take_keys
from support.waiting import wait_until


@pytest.fixture(autouse=True)
def over_tcp(monkeypatch):
    monkeypatch.setenv("HEADRACE_TRANSPORT", "tcp")


@pytest.fixture
def it():
    with proxied() as deployment:
        yield deployment


@pytest.mark.parametrize("tells", ["both", "client"])
@pytest.mark.parametrize("loses", ["request", "reply"])
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_applied_once(change, loses, tells):
    change(loses, tells)


def test_a_clear_that_takes_steps_is_carried_out_by_its_retry(it):
    it.near.put(keys=numbered(10_000), tags={"stale": True})
    with it.proxy.causing(Fault("Clear", "request", "both")):
        it.far.clear(where={"stale": True})
    assert it.near.count() == 0


def test_a_refusal_whose_reply_is_lost_is_still_a_refusal(it):
    it.near.put({"x": [1]}, ["a"])
    it.near.seal()
    fault = Fault("Publish", "reply", "both", meanwhile=it.near.remove)
    with it.proxy.causing(fault), pytest.raises(headrace.InvalidInputError, match="sealed"):
        it.far.put({"x": [2]}, ["b"])
    assert it.near.list() == {}


def test_a_read_whose_reply_is_lost_fails_and_the_next_works(it):
    it.near.put({"x": [1]}, ["a"])
    with it.proxy.causing(Fault("List", "reply", "both")), pytest.raises(headrace.UnavailableError, match="lost the"):
        it.far.list()
    assert list(it.far.list()) == ["a"]


@pytest.mark.parametrize(("loses", "keys"), [("request", []), ("reply", ["a"])])
def test_a_put_whose_retry_fails_too_says_so_and_is_whole_or_absent(it, loses, keys):
    it.proxy.refuses = True
    unsure = pytest.raises(headrace.UnavailableError, match="may or may not have taken effect")
    with it.proxy.causing(fault := Fault("Publish", loses, "client")), unsure:
        it.far.put({"x": [b"value"]}, ["a"])
    wait_until(lambda: used_bytes(it.address) == len(b"value") * len(keys))
    it.proxy.deliver_late(fault)
    assert {key: it.near.get([key]) for key in it.near.list()} == {key: {"x": [b"value"]} for key in keys}


def test_a_request_that_was_given_up_on_cannot_overtake_a_later_one(it):
    it.proxy.refuses = True
    with it.proxy.causing(fault := Fault("Clear", "request", "client")), pytest.raises(headrace.UnavailableError):
        it.far.clear(["a"])
    it.proxy.refuses = False
    it.far.put({"x": ["later"]}, ["a"])
    it.proxy.deliver_late(fault)
    assert it.near.get(["a"]) == {"x": ["later"]}


def test_nor_can_it_if_the_next_connection_breaks_at_once(it):
    it.proxy.refuses = True
    with it.proxy.causing(fault := Fault("Clear", "request", "client")), pytest.raises(headrace.UnavailableError):
        it.far.clear(["a"])
    it.proxy.refuses = False
    with it.proxy.causing(Fault("Identify", "request", "both")), pytest.raises(headrace.UnavailableError):
        it.far.list()
    it.far.put({"x": ["later"]}, ["a"])
    it.proxy.deliver_late(fault)
    assert it.near.get(["a"]) == {"x": ["later"]}


def test_a_replaced_connection_loses_its_leases(it):
    it.near.put({"x": [1]}, ["a"])
    taken = it.far.take("task", ["x"], 1)
    with it.proxy.causing(Fault("List", "request", "client")), pytest.raises(headrace.UnavailableError):
        it.far.list()
    assert take_keys(it.far, 1, ["x"]) == taken.keys


def test_a_retry_does_not_take_a_busy_controllers_sign_of_life_for_its_reply(it):
    def reassure_first(service, piece):
        is_handshake = wire.unwrap(piece[wire.HEADER.size :])[0] in (wire.CHALLENGE, wire.WELCOME)
        return piece if is_handshake else wire.frame(wire.DONE) + piece

    it.proxy.change_reply = reassure_first
    with it.proxy.causing(Fault("Publish", "reply", "both")):
        it.far.put({"x": [1]}, ["a"])
    assert it.near.get(["a"]) == {"x": [1]}
