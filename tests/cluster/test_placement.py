"""Where bytes go among three hosts, and how they come back."""

import signal

import pytest

import headrace
from cluster.probes import MIB, names, put, signal_actor, traffic, units, unread_bytes, verify
from support.waiting import PATIENCE, in_background, wait_until


def used(agent, address):
    return {host: unit["used_bytes"] // MIB for host, unit in agent(lambda _: units(address)).items()}


def traffic_of(agent, function):
    def measure(it):
        before = traffic()
        function(it)
        return traffic() - before

    return agent(measure)


def test_a_put_stays_on_its_host_and_the_others_read_it_over_tcp(agents, start):
    address, (a, b, c), keys = start(), agents, names("row", 8)
    assert address.startswith(f"[{a.host.ipv6}]:")
    transports = {host: unit["transport"] for host, unit in b(lambda _: units(address)).items()}
    assert transports == {a.host.ipv6: "tcp", b.host.ipv6: "shm", c.host.ipv6: "tcp"}

    assert traffic_of(b, lambda it: (put(it.train, keys), verify(it.train, keys))) < MIB
    assert used(a, address) == {a.host.ipv6: 0, b.host.ipv6: 8, c.host.ipv6: 0}
    before = a(lambda _: traffic())
    assert traffic_of(c, lambda it: verify(it.train, keys)) > 8 * MIB
    assert a(lambda _: traffic()) - before < MIB, "the bytes went through the controller's host"

    def intrude(_):
        for token in ("wrong", None):
            with pytest.raises(headrace.AuthenticationError):
                headrace.connect(address, token=token)

    c(intrude)


def test_one_hosts_puts_overflow_to_the_others_until_all_are_full(agents, start):
    address, (a, b, _), keys = start(memory="16MiB"), agents, names("row", 48)

    def fill(it):
        for first in range(0, 48, 4):
            put(it.train, keys[first : first + 4])
        with pytest.raises(headrace.StoreFullError):
            put(it.train, ["more"], timeout=0)

    a(fill)
    assert list(used(a, address).values()) == [16] * 3
    assert b(lambda it: verify(it.train, keys) or list(it.train.list())) == keys


def test_a_large_put_is_striped_and_read_from_all_units_at_once(agents, start):
    address, (a, b, c), keys = start(), agents, names("row", 24)
    a(lambda it: (put(it.train, keys), verify(it.train, keys)))
    assert list(used(a, address).values()) == [8] * 3

    # A get that went from unit to unit would be stuck at the first, and would ask the second nothing.
    paused = {agent: a(lambda _: units(address))[agent.host.ipv6]["address"] for agent in (b, c)}
    for agent in paused:
        agent(lambda _: signal_actor("HeadraceUnit", signal.SIGSTOP))
    a(lambda it: vars(it).update(reading=in_background(verify, it.train, keys)))
    try:
        for agent, unit in paused.items():
            agent(lambda _, unit=unit: wait_until(lambda: unread_bytes(unit)))
        assert not a(lambda it: it.reading.done())
    finally:
        for agent in paused:
            agent(lambda _: signal_actor("HeadraceUnit", signal.SIGCONT))
    a(lambda it: it.reading.result(PATIENCE))


def test_each_unit_spills_and_closing_removes_the_files(agents, start, tmp_path):
    start(memory="8MiB", spill_dir=tmp_path, disk="256MiB")
    (a, b, _), keys = agents, names("row", 60)
    a(lambda it: put(it.train, keys))
    b(lambda it: verify(it.train, keys))
    assert [sum(file.stat().st_size for file in folder.iterdir()) > MIB for folder in tmp_path.iterdir()] == [True] * 3
    a(lambda it: it.deployment.close())
    assert list(tmp_path.iterdir()) == []
