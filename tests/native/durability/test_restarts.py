"""To a client, a restart is a pause."""

import asyncio
import os
import signal
import time

import pytest
import torch

import headrace
from support.child import exit_code, fork, say, wait_for_test
from support.deployments import MIB, used_bytes, wait_for_hang_ups, wait_for_takes
from support.interruptions import Interruption
from support.meters import metering
from support.pausing import pause_process
from support.restarting import each_victim, until_serving
from support.rows import assert_nothing_offered, drain, flatten, numbered, take_keys
from support.spilling import are_intact, fill, put_rows
from support.waiting import PATIENCE, in_background, wait_until


@each_victim
def test_calls_made_during_an_outage_wait_and_apply_once(servers, train, transport, victims):
    put_rows(train, ["a", "b", "gone"], MIB)
    batch = train.take("task", [], 1)
    servers.crash(victims)
    calls = [
        in_background(train.put, {"y": [bytes(3 * MIB)]}),
        in_background(are_intact, train, ["a", "b"], MIB),
        in_background(take_keys, train, 2, ["x"], task="other"),
        in_background(train.clear, ["gone"]),
        in_background(batch.acknowledge),
    ]
    time.sleep(0.1)
    assert not calls[0].done()
    servers.start()
    assert [call.result(PATIENCE) for call in calls] == [None, True, ["a", "b"], None, None]
    assert drain(train, 9) == [["b", None]]


@each_victim
def test_calls_that_were_waiting_go_on_waiting(servers, train, victims):
    async def wait_for_news():
        cursor = (await train.changes_async()).cursor
        batch, changes = await asyncio.gather(
            train.take_async("task", ["x"], 1), train.changes_async(cursor, timeout=PATIENCE)
        )
        return batch.data, changes.changed

    waiting = in_background(asyncio.run, wait_for_news())
    wait_for_takes(servers.address, 1)
    servers.restart(victims)
    train.put({"x": [1]}, ["a"])
    assert waiting.result(PATIENCE) == ({"x": [1]}, {"a": {}})


def test_a_list_that_a_restart_cuts_short_keeps_none_of_its_earlier_pages(servers, train):
    def restart_and_clear():
        servers.restart()
        train.clear(["first"])

    train.put(None, ["first"], tags={"n": Interruption(restart_and_clear)})
    train.put(None, numbered(10_000), tags={})
    assert list(train.list()) == numbered(10_000)


def test_a_put_that_waits_for_room_goes_on_waiting(prepare, connect):
    servers = prepare(disk="4M").start()
    train = connect(servers)
    put_rows(train, ["a"], 3 * MIB)
    putting = in_background(put_rows, train, ["b"], 3 * MIB)
    with metering(servers.address) as meter:
        wait_until(meter.waiting_for_room)
    servers.restart()
    assert list(train.list()) == ["a"]
    train.clear(["a"])
    putting.result(PATIENCE)
    assert are_intact(train, ["b"], 3 * MIB)


def test_a_held_batch_stays_its_holders_and_can_be_written_to(servers, train, connect):
    train.put({"x": [1, 2]})
    kept, given_back = train.take("task", [], 1), train.take("task", [], 1)
    servers.restart()
    assert_nothing_offered(connect(servers))
    kept.put({"y": ["scored"]})
    servers.crash()
    given_back.release()
    servers.start()
    kept.acknowledge()
    train.seal()
    assert [batch.data for batch in train.stream("task", ["x"], 2)] == [{"x": [2]}]
    assert train.take("update", ["x", "y"], 1).data == {"x": [1], "y": ["scored"]}


def test_a_handle_on_a_cleared_row_never_meets_a_later_one(servers, train):
    train.put(keys=["a"])
    batch = train.take("task", [], 1)
    train.remove()
    servers.restart()
    train.put({"x": ["later"]}, ["a"])
    with pytest.raises(headrace.NotFoundError):
        batch.put({"x": ["stale"]})
    assert train.get(["a"]) == {"x": ["later"]}


def test_a_cursor_serves_another_client_after_a_restart(servers, train, connect):
    train.put(keys=["old", "cleared"])
    cursor = train.changes().cursor
    train.put(keys=["before"])
    train.clear(["cleared"])
    servers.restart()
    train.put(keys=["after"])
    assert connect(servers).changes(cursor)[:2] == ({"before": {}, "after": {}}, ["cleared"])


@pytest.mark.parametrize("prefetch", [0, 3])
def test_a_stream_goes_on_in_order(servers, train, prefetch):
    fill(train, numbered(8), 1000)
    train.seal()
    seen = []
    for batch in train.stream("task", ["x"], 1, prefetch=prefetch):
        seen += batch.keys
        servers.restart()
    assert seen == numbered(8)


def test_ranks_and_replicas_get_their_shares_of_a_batch_that_was_cut_before(servers, train, connect):
    def take(rank, replica):
        return connect(servers).take("task", [], 2, rank=rank, ranks=2, replica=replica, replicas=2, timeout=PATIENCE)

    train.put(keys=numbered(8))
    first = take(0, 0)
    servers.restart()
    others = [take(0, 1), take(1, 0)]
    others[1].acknowledge()
    servers.restart()
    others.append(take(1, 1))
    assert (first.keys, others[1].keys) == (others[0].keys, others[2].keys)
    assert sorted(first.keys + others[1].keys) == numbered(4)
    for batch in [first, *others]:
        batch.acknowledge()
    servers.restart()
    assert sorted(take(0, 0).keys + take(1, 0).keys) == numbered(8)[4:]


def test_children_that_were_forked_before_or_during_an_outage_go_on(processes, servers, train):
    address = servers.address

    def work():
        train = headrace.connect(address).partition("train")
        train.put(keys=["held"])
        held, (gate, opening) = train.take("task", [], 1), os.pipe()

        def early_child():
            train.put(keys=["early"])
            say("forked")
            os.read(gate, 1)
            train.put(keys=["early again"])

        children = [fork(early_child)]
        wait_for_test()
        os.write(opening, b"x")
        children.append(fork(lambda: train.put(keys=["late"])))
        say("forked")
        codes = [*map(exit_code, children)]
        held.acknowledge()
        return codes

    parent = processes.call(work)
    parent.hear()
    servers.crash()
    parent.resume()
    parent.hear()
    time.sleep(0.1)
    servers.start()
    assert parent.hear() == [0, 0]
    assert sorted(flatten(drain(train, 9))) == ["early", "early again", "late"]


def hold_a_batch(processes, address, **options):
    def hold():
        with headrace.connect(address).partition("train").take("task", [], 1, **options) as batch:
            say(batch.keys)
            wait_for_test()

    holder = processes.call(hold)
    holder.hear()
    return holder


def test_the_batch_of_a_client_that_dies_comes_again(processes, servers, train):
    train.put(keys=["a"])
    hold_a_batch(processes, servers.address).crash()
    assert take_keys(train, 1) == ["a"]


def test_after_the_grace_only_the_batches_of_clients_that_have_not_returned_come_again(processes, servers, train):
    train.put(keys=["idle", "dead", "paused"])
    idle, dead, paused = (hold_a_batch(processes, servers.address) for _ in range(3))
    pause_process(paused.pid)
    servers.crash()
    dead.crash()
    servers.start()
    assert_nothing_offered(train)
    with train.take("task", [], 2, timeout=PATIENCE) as batch:
        assert batch.keys == ["dead", "paused"]
        paused.send_signal(signal.SIGCONT)
        for holder in [idle, paused]:
            holder.resume()
        assert (idle.wait(PATIENCE), paused.wait(PATIENCE)) == (0, 1)
    assert drain(train, 3) == []


def test_a_job_with_another_number_of_ranks_waits_for_the_shares_of_the_last(processes, servers, train):
    train.put(keys=numbered(3))
    hold_a_batch(processes, servers.address, rank=0, ranks=2).crash()
    wait_for_hang_ups(servers.address)
    assert sorted(flatten(take_keys(train, 1, rank=rank, ranks=3) for rank in range(3))) == numbered(3)


def test_the_ranks_of_a_new_job_resume_together_at_the_unfinished_step(processes, servers, train):
    address = servers.address

    def work():
        ranks = [headrace.connect(address).partition("train").take("task", [], 1, rank=it, ranks=2) for it in (0, 1)]
        ranks[0].acknowledge()
        say(ranks[1].keys)
        wait_for_test()

    def steps_of(rank):
        return [batch.keys for batch in train.stream("task", [], 1, rank=rank, ranks=2)]

    train.put(keys=list("abcd"))
    train.seal()
    job = processes.call(work)
    unfinished = job.hear()
    job.crash()
    wait_for_hang_ups(address)
    ranks = [in_background(lambda rank=rank: steps_of(rank)) for rank in (0, 1)]
    first_step, last_step = zip(*(rank.result(PATIENCE) for rank in ranks), strict=True)
    assert (first_step, sorted(last_step)) == (([], unfinished), [["c"], ["d"]])


@pytest.mark.parametrize("units", [1])
def test_a_lease_starts_again_after_a_units_restart_and_then_runs_out(servers, train):
    train.put(keys=["written", "stuck"])
    written, _stuck = (train.take("task", [], 1, lease=4) for _ in range(2))
    servers.crash("units")
    writing = in_background(lambda: written.put({"y": [1]}, acknowledge=True))
    time.sleep(4.5)
    servers.start()
    writing.result(PATIENCE)
    assert train.take("task", [], 1, timeout=PATIENCE).keys == ["stuck"]


def test_a_new_job_does_not_complete_the_weights_of_one_that_was_killed(processes, address, client):
    def publish():
        own = headrace.connect(address)
        own.weights("policy").publish({"first": torch.zeros(1)}, 5, part=0, parts=2)
        say("published")
        wait_for_test()

    killed, policy, model = processes.call(publish), client.weights("policy"), {}
    killed.hear()
    killed.crash()
    wait_for_hang_ups(address)
    for part, name in [(1, "second"), (0, "first")]:
        assert policy.version() is None
        policy.publish({name: torch.ones(1)}, 5, part=part, parts=2)
        model[name] = torch.zeros(1)
    assert (policy.load_into(model), model) == (5, {"first": 1, "second": 1})


def test_a_job_that_has_closed_its_client_leaves_no_batch_held(folder):
    with headrace.serve(MIB, data_dir=folder) as server, headrace.connect(server.address) as client:
        client.partition("train").put(keys=["a"])
        held = client.partition("train").take("task", [], 1)
    with headrace.serve(MIB, data_dir=folder) as server, headrace.connect(server.address) as client:
        assert client.partition("train").take("task", [], 1, timeout=5).keys == held.keys


def test_leases_and_lifetimes_still_run_out(servers, train, client):
    brief = client.partition("brief")
    brief.put(keys=["a"])
    brief.set_lifetime(ttl=0.5)
    train.put(keys=["a"])
    batch = train.take("task", [], 1, lease=0.5)
    servers.restart()
    assert take_keys(train, 1) == ["a"]
    with pytest.raises(headrace.DeadlineError):
        batch.acknowledge()
    wait_until(lambda: brief.list() == {})


def test_a_ttl_counts_the_time_before_a_restart_in_which_nothing_was_written(servers, train):
    train.put(keys=["a"])
    train.set_lifetime(ttl=3)
    # A run that stalls may not get to note its time.
    for _ in range(5):
        time.sleep(2)
        servers.restart()
    assert train.list() == {}


def test_a_put_that_only_all_units_together_can_hold_waits_for_the_last(prepare, connect):
    servers = prepare(2, disk="16M").start()
    train = connect(servers)
    servers.crash()
    until_serving(servers.launch_controller())
    until_serving(servers.launch_unit(0))
    # The short timeout would also bound the wait for the new connections.
    train.put({"x": [1]}, ["first"])
    with pytest.raises(headrace.UnavailableError, match="units are away, and the others have no room for 20"):
        train.put({"x": [os.urandom(MIB) for _ in range(20)]}, timeout=0.2)
    putting = in_background(put_rows, train, numbered(20), MIB)
    servers.start()
    putting.result(PATIENCE)
    assert are_intact(train, numbered(20), MIB)


def test_a_client_is_told_if_the_servers_come_back_with_another_folder(servers, train, tmp_path):
    train.put(keys=["a"])
    servers.folder = tmp_path / "another"
    servers.restart()
    with pytest.raises(headrace.UnavailableError, match=r"restart|deployment"):
        train.put(keys=["b"], timeout=5)


@pytest.mark.parametrize("units", [2])
def test_a_loaded_checkpoint_survives_and_so_does_the_loss_of_what_it_replaced(servers, client, train, tmp_path):
    fill(train, numbered(40), MIB // 4)
    take_keys(train, 30)
    servers.restart()
    client.save_checkpoint(tmp_path / "saved")
    train.put({"x": [1]}, ["replaced"])
    client.load_checkpoint(tmp_path / "saved")
    servers.restart()
    assert are_intact(train, numbered(40), MIB // 4)
    assert drain(train, 40) == [numbered(40)[30:]]
    train.remove()
    wait_until(lambda: used_bytes(servers.address) == 0)


@pytest.mark.parametrize(("units", "victims"), [(2, "all"), (2, "controller"), (2, "units")])
def test_saves_and_loads_that_are_under_way_go_on(servers, client, train, tmp_path, victims):
    fill(train, numbered(40), MIB // 4)
    for call in [client.save_checkpoint, client.load_checkpoint]:
        for delay in [0.002, 0.02, 0.06]:
            calling = in_background(call, tmp_path / "saved")
            time.sleep(delay)
            servers.restart(victims)
            calling.result(PATIENCE)
    assert are_intact(train, numbered(40), MIB // 4)
    train.remove()
    wait_until(lambda: used_bytes(servers.address) == 0)
