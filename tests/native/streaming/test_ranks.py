"""Batches that are split among data-parallel ranks, and the replicas that make up a rank."""

import random

import pytest

import headrace
from support.child import say, wait_for_test
from support.deployments import wait_for_hang_ups, wait_for_takes
from support.rows import assert_nothing_offered, drain, flatten, numbered, put_lengths, put_tagged, take_keys
from support.waiting import PATIENCE, in_background, wait_until


def test_processes_of_a_rank_get_the_same_rows_and_the_ranks_get_each_row_once(processes, address, partition):
    def consume(**seat):
        stream = headrace.connect(address).partition("train").stream("task", ["x"], 4, token_tag="n", **seat)
        return [batch.data["x"] for batch in stream]

    seats = [{"rank": rank, "ranks": 2, "replica": replica, "replicas": 2} for rank in (0, 1) for replica in (0, 1)]
    consumers = [processes.call(lambda seat=seat: consume(**seat)) for seat in seats]
    lengths = random.Random(0).choices(range(1, 100), k=83)
    for row, length in enumerate(lengths):
        partition.put({"x": [row]}, tags=[{"n": length}])
    partition.seal()

    first, first_again, second, second_again = (consumer.hear() for consumer in consumers)
    assert (first, second) == (first_again, second_again)
    assert sorted(flatten(first + second)) == list(range(83))
    assert len(first) == len(second) == 11
    for shares in zip(first[:-1], second[:-1], strict=True):
        tokens = [sum(lengths[row] for row in share) for share in shares]
        assert [len(share) for share in shares] == [4, 4]
        assert max(tokens) - min(tokens) <= max(lengths[row] for row in flatten(shares))


def test_tokens_are_balanced(train):
    put_lengths(train, [90, 80, 20, 10])
    shares = [take_keys(train, 2, ["ids"], rank=rank, ranks=2) for rank in (0, 1)]
    assert sorted(map(sorted, shares)) == [["k0", "k3"], ["k1", "k2"]]


def test_no_rank_starts_until_there_are_rows_for_all(train):
    train.put(keys=numbered(3))
    assert_nothing_offered(train, rows=2, rank=0, ranks=2)


def test_every_rank_makes_the_same_number_of_steps_even_with_an_empty_one(train):
    put_lengths(train, [1] * 4)
    train.seal()
    last = []
    for rank in range(3):
        _, batch = train.stream("task", ["ids"], 1, rank=rank, ranks=3)
        last.append((len(batch), len(batch.data["ids"])))
    assert sorted(last) == [(0, 0), (0, 0), (1, 1)]


def test_an_empty_share_can_be_written_to_like_any_other(train):
    put_lengths(train, [1])
    train.seal()
    for rank in range(2):
        for batch in train.stream("task", ["ids"], 1, rank=rank, ranks=2):
            batch.put({"y": [7] * len(batch)}, tags=[{"seen": True}] * len(batch))
    assert (train.list(), train.get(["k0"], ["y"])) == ({"k0": {"seen": True}}, {"y": [7]})


def test_a_share_that_failed_goes_back_to_its_own_rank(train):
    train.put(keys=numbered(4))
    failed = train.take("task", [], 1, rank=0, ranks=2)
    failed.release()
    assert failed.keys not in drain(train, 1, rank=1, ranks=2)
    assert drain(train, 1, rank=0, ranks=2)[0] == failed.keys


def test_a_row_is_done_only_when_all_replicas_have_acknowledged_it(train):
    train.set_lifetime(tasks=["task"])
    train.put(keys=["a"])
    assert (take_keys(train, 1, replica=0, replicas=2), train.list()) == (["a"], {"a": {}})
    assert (take_keys(train, 1, replica=1, replicas=2), train.list()) == (["a"], {})


def test_replicas_that_restart_after_a_crash_start_at_the_same_batch(processes, address, partition):
    def consume(replica):
        for batch in headrace.connect(address).partition("train").stream("task", [], 1, replica=replica, replicas=2):
            say(batch.keys)
            wait_for_test()

    partition.put(keys=numbered(2))
    ahead, behind = (processes.call(lambda replica=replica: consume(replica)) for replica in (0, 1))
    assert ahead.hear() == behind.hear() == ["k0"]
    ahead.resume()
    assert ahead.hear() == ["k1"]
    behind.crash()
    ahead.crash()
    restarted = [processes.call(lambda replica=replica: consume(replica)) for replica in (0, 1)]
    assert [process.hear() for process in restarted] == [["k0"], ["k0"]]


def test_replicas_that_fail_together_cost_one_attempt(train):
    train.put(keys=["a"])
    for _ in range(2):
        assert train.list_set_aside("task") == []
        for batch in [train.take("task", [], 1, replica=replica, replicas=2, max_attempts=2) for replica in (0, 1)]:
            assert batch.keys == ["a"]
            batch.release()
    assert wait_until(lambda: train.list_set_aside("task"))[0].key == "a"


def test_a_replica_is_told_if_rows_that_another_got_are_gone(train):
    train.put(keys=["a", "b"])
    assert take_keys(train, 2, replica=0, replicas=2) == ["a", "b"]
    train.clear(["a"])
    with pytest.raises(headrace.NotFoundError, match="another replica"):
        train.take("task", [], 2, replica=1, replicas=2, timeout=PATIENCE)


def test_the_number_of_ranks_changes_only_between_jobs_and_loses_no_rows(train):
    put_tagged(train, [{}] * 4)
    with train.take("task", [], 2, rank=0, ranks=2) as done, pytest.raises(headrace.InvalidInputError, match="2 ranks"):
        train.take("task", [], 1, rank=0, ranks=3)
    assert sorted(done.keys + flatten(drain(train, 2, rank=0, ranks=1))) == numbered(4)


def test_a_job_that_restarts_with_a_smaller_batch_gets_smaller_batches(address, partition):
    partition.put({"x": list(range(8))})
    with headrace.connect(address) as crashed:
        assert len(crashed.partition("train").take("task", ["x"], 4, rank=0, ranks=2)) == 4
    wait_for_hang_ups(address)
    assert [len(partition.take("task", ["x"], 1, rank=rank, ranks=2)) for rank in range(2)] == [1, 1]


@pytest.mark.parametrize("replicas", [1, 2])
@pytest.mark.parametrize("others", ["hold", "have not asked"])
def test_ranks_make_the_same_steps_after_a_restart_that_one_had_acknowledged_before(
    address, partition, replicas, others
):
    seats = [{"rank": rank, "ranks": 2, "replica": n, "replicas": replicas} for rank in (0, 1) for n in range(replicas)]
    partition.put(keys=numbered(8))
    partition.seal()
    with headrace.connect(address) as job:
        train = job.partition("train")
        first, *_held = (train.take("task", [], 1, **seat) for seat in seats[: None if others == "hold" else 1])
        first.acknowledge()
    wait_for_hang_ups(address)

    streams = [partition.stream("task", [], 1, timeout=PATIENCE, **seat) for seat in seats]
    steps = [[batch.keys for batch in step] for step in zip(*streams, strict=True)]
    assert len(steps) == 4
    assert all(step == [step[0]] * replicas + [step[-1]] * replicas for step in steps)
    done = first.keys if replicas == 1 else []
    assert sorted(done + flatten(step[0] + step[-1] for step in steps)) == numbered(8)


def test_shares_do_not_pile_up_for_an_absent_rank(train):
    train.put(keys=numbered(100))
    for _ in range(16):
        take_keys(train, 1, rank=0, ranks=2)
    with pytest.raises(headrace.DeadlineError, match=r"rank 1 \(replica 0\) is 16 batches behind"):
        train.take("task", [], 1, rank=0, ranks=2, timeout=0)
    take_keys(train, 1, rank=1, ranks=2)
    assert len(take_keys(train, 1, rank=0, ranks=2)) == 1


def test_a_replica_that_restarts_before_its_peers_death_is_noticed_waits_for_that(address, partition):
    def as_replica(client, replica, **options):
        return client.partition("train").take("task", [], 1, replica=replica, replicas=2, **options)

    partition.put(keys=numbered(2))
    with headrace.connect(address) as first, headrace.connect(address) as second, headrace.connect(address) as new:
        as_replica(first, 0).acknowledge()
        _held = as_replica(second, 1)
        first.close()
        restarted = in_background(as_replica, new, 0, timeout=PATIENCE)
        wait_for_takes(address, 1)
        second.close()
        assert restarted.result(PATIENCE).keys == as_replica(new, 1, timeout=PATIENCE).keys == ["k0"]
