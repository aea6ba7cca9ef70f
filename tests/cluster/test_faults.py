"""Each host has eight rows in its unit, and a bystander that keeps working, when something fails."""

import signal
import time

import psutil
import pytest

import headrace
from cluster.bystander import Bystander
from cluster.probes import TOKEN, actor_pids, check, names, put, signal_actor, take, units, verify
from support.waiting import PATIENCE, in_background, wait_until

A, B, C = (names(host, 8) for host in "abc")
PARTITION_SECONDS = 15


@pytest.fixture
def is_detached():
    return False


@pytest.fixture
def address(agents, start, is_detached):
    address = start(detached=is_detached)
    for agent, keys in zip(agents, (A, B, C), strict=True):

        def begin(it, keys=keys):
            put(it.train, keys, 1 << 16)
            it.bystander = Bystander(headrace.connect(address, token=TOKEN), f"beside {keys[0]}")

        agent(begin)
    yield address
    try:
        for agent in agents:
            agent(lambda it: it.bystander.finish())
    finally:
        if is_detached:
            agents[0](stop)


def stop(_):
    import headrace.ray

    headrace.ray.stop()
    wait_until(lambda: not actor_pids("Headrace", anywhere=True))


def is_readable(partition, keys):
    try:
        verify(partition, keys)
    except headrace.UnavailableError:
        return False
    return True


def expect_c_lost(agent):
    """Its rows are neither offered nor left out of a read, and the others are unharmed."""
    wait_until(lambda: agent(lambda it: [row.key for row in it.train.list_lost()]))

    def expect(it):
        assert sorted(row.key for row in it.train.list_lost()) == C
        for keys in (C[:1], A + C[:1]):
            with pytest.raises(headrace.UnavailableError):
                it.train.get(keys)
        verify(it.train, A + B)
        assert take(it.train, "update", 16) == A + B
        with pytest.raises(headrace.DeadlineError):
            take(it.train, "update", 1, timeout=0)

    agent(expect)


def expect_c_back(agents):
    wait_until(lambda: not agents[0](lambda it: it.train.list_lost()))
    for agent in agents:
        # Each client finds out in its own time.
        agent(lambda it: wait_until(lambda: is_readable(it.train, A + B + C)))
    assert agents[1](lambda it: take(it.train, "update", 8)) == C


def test_a_killed_unit_loses_only_its_cells_and_is_restarted_empty(agents, address):
    a, b, c = agents
    b(lambda it: verify(it.train, C))
    c(lambda _: signal_actor("HeadraceUnit"))
    expect_c_lost(b)

    a(lambda it: it.deployment.wait())
    # These take the space that the old locations name.
    fresh = names("fresh", 8)

    def has_put_on_the_new_unit():
        # A client takes up to a second to notice it.
        c(lambda it: put(it.train, fresh, 1 << 16))
        return a(lambda _: units(address))[c.host.ipv6]["used_bytes"] >= 8 << 16

    wait_until(has_put_on_the_new_unit)

    def mend(it):
        with pytest.raises(headrace.UnavailableError):
            it.train.get(C)
        put(it.train, C[:3], 1 << 16)
        it.train.clear_lost()
        assert sorted(it.train.list()) == A + B + C[:3] + fresh
        assert take(it.train, "update", 11) == C[:3] + fresh

    b(mend)


def test_the_rows_of_a_killed_consumer_go_to_another_host(agents, address):
    _, b, c = agents

    def hold(it):
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        @ray.remote(scheduling_strategy=NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), False))
        class Consumer:
            def hold(self):
                import headrace.ray

                self.batch = headrace.ray.connect().partition("train").take("update", ["x"], 10)
                check(self.batch.data["x"], self.batch.keys)
                return sorted(self.batch.keys)

        it.consumer = Consumer.remote()
        return ray.get(it.consumer.hold.remote(), timeout=PATIENCE)

    held = c(hold)
    assert sorted(b(lambda it: take(it.train, "update", 14)) + held) == A + B + C
    b(lambda it: vars(it).update(waiting=in_background(take, it.train, "update", 10)))
    c(lambda _: signal_actor("Consumer"))
    assert b(lambda it: it.waiting.result(PATIENCE)) == held


# Any other controller ends only with the process that owns the deployment.
@pytest.mark.parametrize("is_detached", [True])
def test_work_resumes_from_a_checkpoint_after_the_controller_is_killed(agents, address, tmp_path):
    (a, b, c), checkpoint = agents, tmp_path / "checkpoint"
    done = b(lambda it: take(it.train, "update", 6))
    c(lambda it: vars(it).update(held=it.train.take("update", ["x"], 6)))
    a(lambda it: it.client.save_checkpoint(checkpoint))
    b(lambda it: vars(it).update(waiting=in_background(take, it.train, "late", 1000)))
    b(lambda it: put(it.train, ["unsaved"], 1 << 16, tags=[{"is_late": True}]))
    c(lambda it: vars(it).update(stale=it.train.take("other", ["x"], 1, where={"is_late": True})))

    a(lambda _: signal_actor("HeadraceController"))
    a(lambda it: it.deployment.wait())
    b(lambda it: verify(it.train, A + B + C))
    assert not b(lambda it: it.waiting.done())

    for agent in agents:
        agent(lambda it: vars(it.bystander).update(may_lose_rows=True))
    front = a(lambda _: actor_pids("HeadraceController"))
    a(lambda _: signal_actor("HeadraceServer"))
    a(lambda _: wait_until(lambda: not psutil.pid_exists(*front)))
    assert b(lambda it: type(it.waiting.exception(PATIENCE))) is headrace.UnavailableError
    a(lambda it: it.deployment.wait())
    assert len(a(lambda _: units(address))) == 3
    b(lambda it: wait_until(lambda: "has restarted" in str(in_background(it.train.list).exception(PATIENCE))))
    b(lambda it: it.client.load_checkpoint(checkpoint))

    def resume(it):
        import headrace.ray

        put(it.train, ["new"], 1 << 16)
        with pytest.raises(headrace.UnavailableError, match="controller restarted"):
            it.stale.put({"x": [0]})
        with headrace.ray.connect() as newcomer:
            verify(newcomer.partition("train"), [*A, *B, *C, "new"])
        return take(it.train, "update", 19)

    assert sorted(c(resume) + done) == [*A, *B, *C, "new"]


def test_a_paused_unit_is_given_up_and_comes_back_with_its_cells(agents, address):
    a, b, c = agents
    c(lambda _: signal_actor("HeadraceUnit", signal.SIGSTOP))
    try:
        a(lambda it: vars(it).update(reading=in_background(it.train.get, C)))
        expect_c_lost(b)
        assert a(lambda it: type(it.reading.exception(PATIENCE))) is headrace.UnavailableError
        c(lambda it: (put(it.client.partition("other"), C), verify(it.client.partition("other"), C)))
    finally:
        c(lambda _: signal_actor("HeadraceUnit", signal.SIGCONT))
    expect_c_back(agents)


def test_a_host_that_is_cut_off_gets_errors_and_loses_nothing(agents, address):
    _, b, c = agents
    c.host.cut_off()
    healing = time.monotonic() + PARTITION_SECONDS
    try:
        c(lambda it: vars(it).update(writing=in_background(put, it.client.partition("other"), names("cut", 4))))
        expect_c_lost(b)
        assert c(lambda it: type(it.writing.exception(PATIENCE))) is headrace.UnavailableError
        time.sleep(max(healing - time.monotonic(), 0))
    finally:
        c.host.plug_in()
    expect_c_back(agents)

    # The put may have been on its way all this time.
    if landed := b(lambda it: list(it.client.partition("other").list())):
        assert landed == names("cut", 4)
        b(lambda it: verify(it.client.partition("other"), landed))
