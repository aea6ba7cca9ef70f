"""What was saved comes back, from today's files and from those of format version 1."""

import pytest
import torch
from tensordict import TensorDict

import headrace
import transfer_queue as tq
from native.checkpoints.version1 import make
from native.checkpoints.version2 import make as pipelines
from native.checkpoints.version2.contents import assert_pipelines
from support.deployments import MIB, deploy, status, used_bytes
from support.equality import assert_identical
from support.rows import assert_nothing_offered, numbered, take_keys
from support.tensors import every_dtype, noise
from support.waiting import wait_until


def assert_filled(client):
    values = client.partition("values")
    assert_identical(values.get(make.KEYS), make.columns())
    assert_identical(values.list(), {**dict(zip(make.KEYS, make.TAGS, strict=True)), "bare": {}})
    assert values.get(["bare"]) == {}
    with values.take("reader", [], 4, timeout=0) as batch:
        assert (batch.keys, batch.groups) == ([*make.KEYS, "bare", None], [*make.GROUPS, None, None])
    assert values.take("other", ["unkeyed"], 1, timeout=0).data == {"unkeyed": ["row"]}
    assert client.partition("axes").get(["kept"])["x"]._ragged_idx == 2

    work = client.partition("work")

    def rest(task, **options):
        return [batch.keys[0] for batch in work.stream(task, ["x"], 1, timeout=0, **options)]

    with pytest.raises(headrace.InvalidInputError, match="sealed"):
        work.put({"x": [3]})
    assert rest("held") == ["a", "b", "c"]
    assert sorted(rest("twice", uses=2)) == ["a", "b", "b", "c", "c"]
    assert rest("given_up") == ["b", "c"]
    work.take("failed_once", ["x"], 1, max_attempts=2).release()
    assert [[row.key for row in work.list_set_aside(task)] for task in ("given_up", "failed_once")] == [["a"], ["a"]]
    assert rest("last") == ["a", "b", "c"]
    assert list(work.list()) == ["c"]
    assert rest("done") == ["c"]

    fleeting = client.partition("fleeting")
    fleeting.put(keys=["late"])
    wait_until(lambda: not fleeting.list())


def test_values_and_state_come_back(transport, client, saver, path):
    with make.fill(client):
        saver.save_checkpoint(path)
    client.partition("values").put({"text": ["changed", "added"]}, ["first", "later"], tags=[{"int": 0}, {}])
    client.partition("later").put(keys=["key"])
    saver.load_checkpoint(str(path))
    assert client.partition("later").list() == {}
    assert_filled(client)


def test_every_dtype_and_container_comes_back(client, partition, path):
    columns = {str(dtype): noise(2, 3, dtype=dtype) for dtype in every_dtype()}
    columns |= {"sparse": torch.eye(2).to_sparse(), "batch": TensorDict(x=noise(2, 4), batch_size=[2])}
    partition.put(columns, ["a", "b"])
    client.save_checkpoint(path)
    partition.remove()
    client.load_checkpoint(path)
    assert_identical(partition.get(["a", "b"]), columns)


@pytest.mark.parametrize(("saved_on", "loaded_on"), [(1, 3), (3, 1)])
def test_it_loads_on_another_number_of_units(transport, path, saved_on, loaded_on):
    # More than one chunk, and more than one of the three units can hold.
    keys, rows = numbered(96), noise(96, MIB, dtype=torch.uint8)
    with deploy(saved_on, 192 * MIB // saved_on) as address, headrace.connect(address) as client:
        for start in range(0, 96, 8):
            client.partition("large").put({"x": rows[start : start + 8]}, keys[start : start + 8])
        with make.fill(client):
            client.save_checkpoint(path)
    with deploy(loaded_on, 192 * MIB // loaded_on) as address, headrace.connect(address) as client:
        client.load_checkpoint(path)
        assert torch.equal(client.partition("large").get(keys)["x"], rows)
        assert_filled(client)


def test_an_empty_checkpoint_clears_all(address, client, partition, path):
    client.save_checkpoint(path)
    partition.put({"x": [b"x" * MIB]})
    client.load_checkpoint(path)
    assert status(address)["partitions"] == {}
    wait_until(lambda: used_bytes(address) == 0)


@pytest.fixture
def govern(address, monkeypatch):
    monkeypatch.setenv("HEADRACE_ADDRESS", address)
    yield lambda sampler: tq.init({"controller": {"sampler": sampler, "polling_mode": True}})
    tq.close()


def test_version_1_loads(client, govern):
    govern(tq.SeqlenBalancedSampler(2, 2))
    client.load_checkpoint(make.FOLDER / "everything.headrace")
    assert_filled(client)

    def fetch(task, rank, batch_index):
        config = {"dp_rank": rank, "batch_index": batch_index}
        ids = sampled.get_meta([], 2, "sampled", task_name=task, sampling_config=config).global_indexes
        return ids and sampled.kv_retrieve_keys(ids, "sampled")

    sampled = tq.get_client()
    assert fetch("update", 0, 6) == []
    assert [fetch("update", rank, 5) for rank in (0, 1)] == [["q0", "q1"], ["p0", "p1"]]
    assert sorted(fetch("other", rank, 0) for rank in (0, 1)) == [["p0", "p1"], ["q0", "q1"]]
    assert len(sampled.get_consumption_status("any", "reserving")[0]) == 3


def test_version_2_loads(address, client):
    client.load_checkpoint(pipelines.FILE)
    assert {name: it["bytes"] for name, it in status(address)["partitions"].items()} == pipelines.BYTES
    assert_pipelines(client)
    wait_until(lambda: used_bytes(address) == 0)


def test_rows_held_for_a_rank_are_offered_where_there_is_no_such_rank(client):
    client.load_checkpoint(make.FOLDER / "everything.headrace")
    sampled = client.partition("sampled")
    assert take_keys(sampled, 5, task="update") == ["loose", "p0", "p1", "r0", "r1"]
    assert_nothing_offered(sampled, task="update")


def test_version_1_without_cells_loads(client, partition, govern, path):
    govern(sampler := make.Counting())
    client.load_checkpoint(make.FOLDER / "books_only.headrace")
    assert (partition.list(), partition.get(["key"])) == ({"key": {"step": 1}}, {})
    wait_until(lambda: sampler._states == {"count": 42})
