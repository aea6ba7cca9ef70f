"""Weights on their way from host to host."""

import contextlib

import pytest

import headrace
from cluster import network, probes
from cluster.hosts import Hosts
from support.meters import metering
from support.processes import run_command
from support.waiting import PATIENCE, in_threads, wait_until
from support.weights import MIB, is_stamped, read, stamped

MEBIBYTES = 32
SIZE = MEBIBYTES * MIB


@pytest.fixture(scope="module")
def idle_hosts():
    if reason := network.why_impossible():
        pytest.skip(reason)
    with Hosts(4) as hosts:
        # This imports torch, which can take longer than a reader waits.
        hosts.on_each(lambda _: len(stamped(0)))
        yield hosts


@pytest.fixture
def hosts(idle_hosts):
    for agent in idle_hosts.agents:
        agent.host.plug_in()
        agent.host.limit_link(4000)
    yield idle_hosts
    idle_hosts.stop()


def publish(hosts, version=1):
    hosts.agents[0](lambda it: it.client.weights("policy").publish(stamped(version, MEBIBYTES), version, keep=1))


def load(it):
    model = stamped(0, MEBIBYTES)
    version = it.client.weights("policy").load_into(model, timeout=PATIENCE)
    return version if is_stamped(model, version) else "a mix"


def reaches_controller(it):
    with contextlib.suppress(headrace.UnavailableError):
        return it.client.partitions() == []


class Traffic:
    """From now on, for each host, in models."""

    def __init__(self, hosts):
        self._hosts = [agent.host for agent in hosts.agents]
        self._before = [host.traffic() for host in self._hosts]

    def of(self, direction):
        pairs = zip(self._hosts, self._before, strict=True)
        return [(host.traffic()[direction] - before[direction]) / SIZE for host, before in pairs]

    def assert_near(self, received, sent):
        assert [self.of(0), self.of(1)] == [pytest.approx(received, abs=0.12), pytest.approx(sent, abs=0.12)]


def on_units(hosts, metric):
    address = hosts.address

    def measure(_):
        with metering(address) as meter:
            return meter.total(metric)

    return hosts.agents[0](measure)


def assert_nothing_is_left(hosts):
    hosts.agents[0](lambda it: it.client.weights("policy").remove())
    wait_until(lambda: on_units(hosts, "headrace_unit_used_bytes") == 0)


def test_a_version_crosses_each_link_once(hosts):
    hosts.start(["256M"] * 4)
    for version in [1, 2]:
        traffic = Traffic(hosts)
        publish(hosts, version)
        assert hosts.on_each(lambda it: in_threads(3, lambda _: load(it))) == [[version] * 3] * 4
        assert hosts.on_each(load) == [version] * 4
        assert traffic.of(0) == pytest.approx([0, 1, 1, 1], abs=0.12)
        assert sorted(traffic.of(1)) == pytest.approx([0, 1, 1, 1], abs=0.12)
        # The copies of the version before go in the background.
        wait_until(lambda: on_units(hosts, "headrace_unit_mirrored_bytes") == 3 * SIZE)
    assert_nothing_is_left(hosts)


def test_readers_that_wait_use_a_unit_that_has_joined_meanwhile(hosts):
    hosts.start(["256M"])
    address = hosts.address
    hosts.agents[1].begin(lambda it: in_threads(3, lambda _: load(it)))
    wait_until(lambda: "waiting" in hosts.agents[0](lambda _: run_command("top", address, "--once").stdout))
    hosts.start_unit(1, "256M")
    traffic = Traffic(hosts)
    publish(hosts)
    assert hosts.agents[1].finish() == [1] * 3
    traffic.assert_near(received=[0, 1, 0, 0], sent=[1, 0, 0, 0])


def test_parts_from_all_hosts_cross_each_link_once(hosts):
    hosts.start(["256M"] * 4)
    traffic = Traffic(hosts)
    for part, agent in enumerate(hosts.agents):
        agent(
            lambda it, part=part: it.client.weights("policy").publish(
                [[*stamped(1, MEBIBYTES).items()][part]], 1, part=part, parts=4
            )
        )
    assert hosts.on_each(load) == [1] * 4
    assert traffic.of(0) == pytest.approx([0.75] * 4, abs=0.12)
    assert max(traffic.of(1)) < 1.12
    assert_nothing_is_left(hosts)


def test_a_host_whose_reader_dawdles_still_passes_on(hosts):
    hosts.start(["256M"] * 4)
    publish(hosts)
    traffic = Traffic(hosts)
    hosts.agents[1](lambda it: it.client.weights("policy").open().close())
    assert [hosts.agents[index](load) for index in [2, 1]] == [1, 1]
    traffic.assert_near(received=[0, 1, 1, 0], sent=[1, 1, 0, 0])


def test_a_host_fetches_only_the_tensors_that_its_readers_name(hosts):
    hosts.start(["256M"] * 4)
    publish(hosts)
    traffic = Traffic(hosts)
    for agent, name in zip(hosts.agents[1:], ["t0", "t3", "t0"], strict=True):
        assert agent(lambda it, name=name: [*read(it.client.weights("policy"), names=[name])]) == [name]
    traffic.assert_near(received=[0, 0.25, 0.25, 0.25], sent=[0.5, 0.25, 0, 0])


def test_hosts_with_little_room_or_no_unit_get_it_all_the_same(hosts):
    hosts.start(["256M", "1M", "20M", None])
    publish(hosts)
    assert [agent(load) for agent in hosts.agents] == [1] * 4
    assert hosts.on_each(load) == [1] * 4
    assert_nothing_is_left(hosts)


def test_a_copy_gives_way_to_rows(hosts):
    hosts.start(["40M", "40M"])
    publish(hosts)
    assert hosts.agents[1](load) == 1
    for _ in range(10):
        hosts.agents[1](lambda it: it.client.partition("train").put({"x": [bytes(4 * MIB)]}, timeout=0))
    assert on_units(hosts, "headrace_unit_mirrored_bytes") <= 8 * MIB
    assert hosts.agents[1](load) == 1


@pytest.mark.parametrize("fate", ["killed", "cut off"])
def test_a_relaying_host_that_dies_costs_the_others_only_time(hosts, fate):
    hosts.start(["256M"] * 4)
    publish(hosts)
    _, relay, *others = hosts.agents
    # Slow until the blow, so that a test which stalls still strikes in mid-transfer.
    hosts.agents[0].host.limit_link(20)
    traffic = Traffic(hosts)
    relay(lambda it: it.client.weights("policy").open().close())
    for agent in others:
        agent.begin(load)
    wait_until(lambda: traffic.of(1)[1] > 0.2)
    hosts.kill(hosts.units[1]) if fate == "killed" else relay.host.cut_off()
    assert traffic.of(1)[1] < 0.9
    hosts.agents[0].host.limit_link(150)
    assert [agent.finish() for agent in others] == [1, 1]
    assert traffic.of(1)[0] < 1.6
    relay.host.plug_in()
    # Its kernel may still be giving up on a connection or on a neighbour.
    wait_until(lambda: relay(reaches_controller))
    assert relay(load) == 1
    assert_nothing_is_left(hosts)


def test_a_reader_that_leaves_in_mid_transfer_leaves_no_copy_behind(hosts):
    def give_up(it):
        import asyncio

        async def load_briefly():
            before = probes.traffic()
            loading = asyncio.create_task(it.client.weights("policy").load_into_async(stamped(0, MEBIBYTES)))
            await asyncio.to_thread(wait_until, lambda: probes.traffic() > before + MIB)
            loading.cancel()

        asyncio.run(load_briefly())

    hosts.start(["256M"] * 2)
    publish(hosts)
    hosts.agents[0].host.limit_link(20)
    traffic = Traffic(hosts)
    hosts.agents[1](give_up)
    assert_nothing_is_left(hosts)
    assert traffic.of(0)[1] < 0.9
