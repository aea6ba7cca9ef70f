"""What holds on every storage backend. A test module imports these, and supplies the fixture `backend`.

That gives a deployment in polling mode, with `config`, and `count()` for the number of values that the backend has.
"""

import asyncio
import dataclasses
import pickle
import threading

import numpy
import pytest
import torch
from tensordict import TensorDict
from torch.utils.data import DataLoader

import transfer_queue as tq
from support.batches import batch, objects
from support.equality import assert_identical
from support.tensors import forced, noise
from support.waiting import in_threads, wait_until


@dataclasses.dataclass
class Verdict:
    reasons: tuple


@pytest.fixture(autouse=True)
def client(backend):
    """Whatever a test has written, clearing it leaves the backend empty."""
    yield (client := tq.get_client())
    for partition in client.get_partition_list():
        client.clear_partition(partition)
    wait_until(lambda: backend.count() == 0)


def jagged(*rows):
    return torch.nested.nested_tensor(list(rows), layout=torch.jagged)


def test_values_come_back_with_their_types():
    data = batch(
        ids=jagged(torch.arange(3), torch.arange(0), torch.arange(5)),
        reward=torch.tensor([0.5, -0.0, float("nan")], dtype=torch.bfloat16),
        extra=objects({"mask": torch.ones(2, dtype=torch.bool), "at": (1, 2)}, None, Verdict(({3}, b""))),
        array=objects(numpy.arange(4, dtype="int16"), numpy.float32(1), ""),
        **{"réponse 1@x": objects("a", "b", "c")},
    )
    meta = tq.kv_batch_put(["a", "b", "c"], "train", data, tags=[{"n": n} for n in range(3)])
    assert meta.fields == sorted(data.keys())
    assert tq.kv_list() == {"train": {"a": {"n": 0}, "b": {"n": 1}, "c": {"n": 2}}}
    assert_identical(tq.kv_batch_get_by_meta(meta), data)


def test_the_ragged_axis_is_the_same_in_every_batch():
    for key, length in [("a", 2), ("b", 3)]:
        tq.kv_put(key, "train", {"positions": torch.zeros(4, length)})
    assert tq.kv_batch_get("a", "train")["positions"]._ragged_idx == 2


def test_a_forced_ragged_axis_gives_the_rows_that_were_meant(client):
    rows = [noise(4, 9), noise(4, 9, seed=1)]
    client.put(batch(positions=forced(rows)), partition_id="train")
    meta = client.get_meta(["positions"], 2, "train", task_name="update")
    assert list(map(tuple, meta.get_shapes("positions"))) == [(4, 9)] * 2
    read = client.get_data(meta)["positions"]
    assert_identical((list(read.unbind()), read._ragged_idx), (rows, 2))
    with pytest.raises(ValueError, match=r"'square'.*_ragged_idx"):
        client.put(batch(square=forced([noise(4, 8)] * 2)), meta)


class Exhausting:
    def __reduce__(self):
        raise torch.cuda.OutOfMemoryError("simulated")


def test_a_lack_of_memory_in_a_put_surfaces_as_itself():
    with pytest.raises(torch.cuda.OutOfMemoryError):
        tq.kv_put("a", "train", {"x": Exhausting()})


def test_the_source_and_the_result_are_the_callers_own():
    source = torch.arange(6.0).view(2, 3)
    tq.kv_batch_put(["a", "b"], "train", batch(x=source))
    source += 100
    tq.kv_batch_get(["a", "b"], "train")["x"].values().zero_()
    assert tq.kv_batch_get(["b", "a", "b"], "train")["x"].values().tolist() == [3, 4, 5, 0, 1, 2, 3, 4, 5]


def test_fields_that_rows_lack_follow_the_usual_rules():
    tq.kv_put("a", "train", {"x": 1, "y": 2})
    tq.kv_put("b", "train", {"x": 3})
    tq.kv_put("c", "train", tag={})
    assert list(tq.kv_batch_get(["a", "b"], "train").keys()) == ["x"]
    with pytest.warns(UserWarning, match=r"\['y'\] were left out"):
        assert list(tq.kv_batch_get(["a", "b"], "train", ["x", "y", "z"]).keys()) == ["x"]
    assert tq.kv_batch_get("a", "train", "z").batch_size == (0,)
    with pytest.raises(ValueError, match="not ready"):
        tq.kv_batch_get(["a", "c"], "train")
    with pytest.raises(ValueError, match=r'were not found.*"d"'):
        tq.kv_batch_get(["a", "d"], "train")


def test_overwrites_and_clears_free_the_backend(backend, client):
    for step in range(3):
        tq.kv_batch_put(["a", "b", "c"], "train", batch(x=[step] * 3), tags=[{"n": n} for n in range(3)])
    tq.kv_put("a", "train", {"only_here": "text"})
    assert tq.kv_batch_get("a", "train")["x"].tolist() == [2]
    wait_until(lambda: backend.count() == 4)
    client.clear_samples(client.kv_retrieve_meta(["a"], "train").select_fields(["x"]))
    wait_until(lambda: backend.count() == 2)
    tq.kv_clear(None, "train", where={"n": 1})
    wait_until(lambda: backend.count() == 1)


def test_racing_writers_and_clears_leave_nothing_behind(backend):
    def work(writer):
        for step in range(10):
            tq.kv_put(f"own{writer}", "train", {"x": torch.full([8], step)})
            assert tq.kv_batch_get(f"own{writer}", "train")["x"].values().tolist() == [step] * 8
            if step % 3 == 0:
                tq.kv_clear(f"own{writer}", "train")

    in_threads(3, work)
    wait_until(lambda: backend.count() == 0)


def test_a_failed_put_leaves_no_row_and_no_value(backend, client):
    tq.kv_put("old", "train", {"x": 1}, tag={"step": 1})
    unstorable = batch(z=objects("fine", threading.Lock()))
    with pytest.raises(Exception, match="pickle"):
        tq.kv_batch_put(["new", "old"], "train", unstorable, tags=[{"step": 2}] * 2)
    with pytest.raises(Exception, match="pickle"):
        client.put(unstorable, partition_id="train")
    with pytest.raises(ValueError, match="repeated"):
        tq.kv_batch_put(["twice", "twice"], "train", batch(x=[1, 2]))
    assert tq.kv_list() == {"train": {"old": {"step": 1}}}
    assert (
        client.get_consumption_status("any", "train")[0].tolist()
        == client.kv_retrieve_meta("old", "train").global_indexes
    )
    wait_until(lambda: backend.count() == 1)


def test_stages_add_columns_through_handles(client):
    client.put(batch(ids=torch.arange(8).view(4, 2)), partition_id="train")
    meta = pickle.loads(pickle.dumps(client.get_meta(["ids"], 4, "train", task_name="reward")))
    assert (meta.get_dtypes("ids"), meta.get_shapes("ids")) == ([torch.int64] * 4, [[2]] * 4)
    assert not client.get_meta(["ids", "reward"], 2, "train", task_name="update")
    part = meta.chunk(2)[1]
    part.update_custom_meta([{"scored": True}] * 2)
    assert client.get_data(client.put(batch(reward=[1.0, 2.0]), part))["reward"].tolist() == [1, 2]
    ready = client.get_meta(["ids", "reward"], 2, "train", task_name="update")
    assert ready.custom_meta == [{"scored": True}] * 2
    assert client.get_data(ready)["ids"].values().tolist() == [4, 5, 6, 7]
    with pytest.raises(tq.StorageKeyNotFoundError, match="reward"):
        client.get_data(meta.add_fields(batch(reward=[0.0] * 4)))


def test_a_handle_may_span_partitions(client):
    parts = [client.put(batch(x=[n, n + 1]), partition_id=name) for n, name in [(0, "left"), (2, "right")]]
    meta = tq.BatchMeta.concat(parts).select_samples([3, 0, 2, 1])
    client.put(batch(y=objects(*"dacb")), meta)
    assert_identical(client.get_data(meta), batch(x=[3, 0, 2, 1], y=objects(*"dacb")))


def test_a_stale_handle_can_only_fail(backend, client):
    stale = client.put(batch(x=[1]), partition_id="train")
    client.clear_samples(stale)
    fresh = client.put(batch(x=[2]), partition_id="train")
    with pytest.raises(tq.StorageKeyNotFoundError):
        client.get_data(stale)
    with pytest.raises(tq.StorageKeyNotFoundError):
        client.put(batch(x=[3]), stale)
    client.clear_samples(stale)
    assert client.get_data(fresh)["x"].tolist() == [2]
    wait_until(lambda: backend.count() == 1)


def test_async_calls_work_from_a_new_loop_each_time():
    async def put_all():
        await asyncio.gather(*(tq.async_kv_put(str(n), "train", {"x": torch.tensor(n)}) for n in range(8)))

    asyncio.run(put_all())
    assert asyncio.run(tq.async_kv_batch_get(list("70"), "train"))["x"].tolist() == [7, 0]
    asyncio.run(tq.async_kv_clear("7", "train"))
    with pytest.raises(ValueError, match="not found"):
        asyncio.run(tq.async_kv_batch_get("7", "train"))


@pytest.mark.parametrize("workers", [0, 1])
def test_a_loader_streams_all_rows(backend, client, workers):
    client.put(TensorDict({"x": torch.arange(8)}, batch_size=[8]), partition_id="train")
    dataset = tq.StreamingDataset(backend.config, 4, 2, ["x"], "train", "update", 0, True)
    method = "fork" if workers else None
    loader = DataLoader(dataset, None, num_workers=workers, collate_fn=tuple, multiprocessing_context=method)
    assert [data["x"].tolist() for data, _ in loader] == [[0, 1], [2, 3], [4, 5], [6, 7]]


def test_a_lost_value_is_an_error_and_not_an_absent_field(backend):
    tq.kv_put("a", "train", {"x": torch.ones(2)})
    backend.evict()
    tq.kv_put("a", "train", {"y": torch.ones(2)})
    with pytest.raises(ConnectionError, match="no longer has"):
        tq.kv_batch_get("a", "train")
    tq.kv_put("a", "train", {"x": torch.zeros(1)})
    assert tq.kv_batch_get("a", "train")["x"].values().tolist() == [0]


def test_a_lost_object_is_not_taken_for_none(backend):
    tq.kv_put("a", "train", {"x": "text"})
    backend.evict()
    with pytest.raises(ConnectionError, match="no longer has"):
        tq.kv_batch_get("a", "train")


def test_a_checkpoint_without_values_restores_the_rows(tmp_path):
    tq.kv_put("a", "train", {"x": "kept"}, tag={"step": 1})
    tq.save_checkpoint(tmp_path / "saved")
    assert '"storage_saved": false' in (tmp_path / "saved" / "metadata.json").read_text()
    tq.kv_put("a", "train", tag={"step": 2})
    tq.load_checkpoint(tmp_path / "saved")
    assert tq.kv_list() == {"train": {"a": {"step": 1}}}
    assert tq.kv_batch_get("a", "train")["x"] == ["kept"]


def test_a_data_parser_is_refused():
    with pytest.raises(NotImplementedError, match="data_parser"):
        tq.kv_put("a", "train", {"x": 1}, data_parser=lambda columns: columns)
    assert not tq.kv_list().get("train")
