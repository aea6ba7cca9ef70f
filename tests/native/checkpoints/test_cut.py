"""A checkpoint is one moment, and nothing from after that moment passes for part of it."""

import itertools

import pytest

import headrace
from support.child import say
from support.deployments import MIB, used_bytes, wait_for_takes
from support.rows import assert_nothing_offered, take_keys
from support.waiting import PATIENCE, in_background, wait_until

WARM_UP_STEPS = 8
STEPS_MAX = 200_000


def test_a_save_among_writers_and_consumers_is_one_cut(transport, address, client, processes, tmp_path):
    def payload(step):
        return step.to_bytes(4, "little") * 4096

    def write():
        connection = headrace.connect(address)
        for step in range(STEPS_MAX):
            # The same rows are overwritten in one partition and then in another, so their space is soon reused.
            for name in ("before", "after"):
                columns = {"x": [payload(step)] * 2, "y": [step] * 2}
                connection.partition(name).put(columns, ["a", "b"], tags=[{"step": step}] * 2)
            connection.partition("queue").put({"x": [step]}, [str(step)])
            if step == WARM_UP_STEPS:
                say("running")

    def consume():
        queue = headrace.connect(address).partition("queue")
        held = queue.take("reward", ["x"], 1)
        say(held.keys)
        for batch in itertools.islice(queue.stream("reward", ["x"], 1), STEPS_MAX):
            batch.put({"reward": batch.data["x"]})

    writer, consumer = processes.call(write), processes.call(consume)
    assert (writer.hear(), consumer.hear()) == ("running", ["0"])
    paths = [tmp_path / str(number) for number in range(12)]
    for path in paths:
        seen = client.partition("after").list()
        wait_until(lambda seen=seen: client.partition("after").list() != seen)
        client.save_checkpoint(path)
    writer.crash()
    consumer.crash()

    steps = set()
    with headrace.serve(64 * MIB) as server, headrace.connect(server.address) as restored:
        for path in paths:
            restored.load_checkpoint(path)
            reached = []
            for partition in map(restored.partition, ("before", "after")):
                reached.append(step := partition.list()["a"]["step"])
                assert partition.list() == {"a": {"step": step}, "b": {"step": step}}
                assert partition.get(["a", "b"]) == {"x": [payload(step)] * 2, "y": [step] * 2}
            queue = restored.partition("queue")
            count = len(queue.list())
            assert reached[0] >= reached[1] >= count - 1 >= reached[0] - 1
            steps.add(count)

            queue.seal()
            offered = [step for batch in queue.stream("reward", ["x"], 1000) for step in batch.data["x"]]
            acknowledged = list(range(1, count - len(offered) + 1))
            assert offered == [0, *range(len(acknowledged) + 1, count)]
            if acknowledged:
                assert queue.get(map(str, acknowledged), ["reward"]) == {"reward": acknowledged}
    assert len(steps) > 1


def test_space_that_a_save_kept_is_freed_after_it(address, client, partition, path):
    partition.put({"x": [b"x" * MIB]})
    client.save_checkpoint(path)
    partition.remove()
    wait_until(lambda: used_bytes(address) == 0)


def test_a_batch_of_later_rows_is_refused_after_a_load(client, partition, path):
    partition.put({"x": ["saved"]}, ["saved"])
    client.save_checkpoint(path)
    partition.put({"x": ["later"]}, ["reused"])
    stale = partition.take("task", ["x"], 2)
    client.load_checkpoint(path)
    partition.put({"x": ["new"]}, ["reused"])
    with pytest.raises(headrace.NotFoundError):
        stale.put({"x": ["stale", "stale"]})
    with pytest.raises(headrace.NotFoundError, match="checkpoint was loaded"):
        stale.acknowledge()
    with partition.take("task", ["x"], 2, timeout=0) as batch:
        assert batch.data == {"x": ["saved", "new"]}
        assert batch._rows.ids[1] > stale._rows.ids[1]


def test_a_batch_cannot_touch_another_runs_rows_of_the_same_ids(client, partition, path):
    with headrace.serve(32 * MIB) as server, headrace.connect(server.address) as other:
        other.partition("train").put({"x": ["theirs"]}, ["key"])
        other.save_checkpoint(path)
    partition.put({"x": ["ours"]}, ["key"])
    stale = partition.take("task", ["x"], 1)
    client.load_checkpoint(path)
    with pytest.raises(headrace.NotFoundError):
        stale.put({"x": ["stale"]})
    with pytest.raises(headrace.NotFoundError):
        stale.clear()
    stale.release()
    assert partition.get(["key"]) == {"x": ["theirs"]}
    assert take_keys(partition, 1) == ["key"]
    assert_nothing_offered(partition)


def test_a_waiting_take_gets_loaded_rows(address, client, partition, path):
    partition.put(keys=["key"])
    client.save_checkpoint(path)
    partition.remove()
    waiting = in_background(take_keys, partition, 1)
    wait_for_takes(address, 1)
    client.load_checkpoint(path)
    assert waiting.result(PATIENCE) == ["key"]
