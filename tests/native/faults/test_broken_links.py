"""Connections to and from a unit that break while it lives."""

import pytest

import headrace
from support import wire
from support.deployments import MIB, status, used_bytes
from support.proxied_units import proxied_link, proxied_transfers
from support.rows import take_keys
from support.spilling import are_intact, put_rows
from support.waiting import wait_until


@pytest.fixture(autouse=True)
def over_tcp(monkeypatch):
    monkeypatch.setenv("HEADRACE_TRANSPORT", "tcp")


def reset_after(proxy, length):
    """A change for the proxy that cuts all connections once this much has passed on bulk ones."""

    def change(service, piece):
        nonlocal length
        if service == wire.SERVICES["bulk"] and length > 0:
            length -= len(piece)
            if length <= 0:
                proxy.reset_all()
        return piece

    return change


def test_a_put_that_breaks_halfway_leaves_no_key_and_no_space_taken():
    with proxied_transfers() as it:
        it.proxy.change_request = reset_after(it.proxy, MIB)
        with pytest.raises(headrace.UnavailableError, match=f"storage unit 1 at {it.proxy.address}"):
            put_rows(it.train, ["a", "b"], 2 * MIB)
        assert it.train.list() == {}
        wait_until(lambda: used_bytes(it.address) == 0)
        put_rows(it.train, ["a", "b"], 2 * MIB)
        assert are_intact(it.train, ["a", "b"], 2 * MIB)


def test_a_take_that_breaks_halfway_loses_no_row_and_leaves_nothing_pinned():
    with proxied_transfers() as it:
        put_rows(it.train, ["a", "b"], 2 * MIB)
        it.proxy.change_reply = reset_after(it.proxy, MIB)
        with pytest.raises(headrace.UnavailableError, match=f"storage unit 1 at {it.proxy.address}"):
            take_keys(it.train, 2, ["x"])
        assert take_keys(it.train, 2, ["x"]) == ["a", "b"]
        assert are_intact(it.train, ["a", "b"], 2 * MIB)
        it.train.remove()
        wait_until(lambda: used_bytes(it.address) == 0)


def test_orders_that_are_lost_with_a_link_are_sent_again():
    with proxied_link() as it:
        put_rows(it.train, ["kept", "cleared"], 1000)
        with it.proxy.partitioned():
            it.train.clear(["cleared"])
            put_rows(it.train, ["unsealed"], 1000)
            assert used_bytes(it.address) == 3000
            it.proxy.reset_all()
        wait_until(lambda: [(unit["id"], unit["used_bytes"]) for unit in status(it.address)["units"]] == [(1, 2000)])
        assert are_intact(it.train, ["kept", "unsealed"], 1000)


def test_a_report_that_is_lost_with_a_link_is_sent_again():
    with proxied_link() as it:
        it.train.put({"x": [bytes(1000)]}, ["kept"])
        it.train.seal()
        with it.proxy.partitioned():
            # The controller refuses it, and only the unit's report of the abandoned space gets that freed.
            with pytest.raises(headrace.InvalidInputError, match="sealed"):
                put_rows(it.train, ["refused"], 1000)
            assert used_bytes(it.address) == 2000
            it.proxy.reset_all()
        wait_until(lambda: used_bytes(it.address) == 1000)
