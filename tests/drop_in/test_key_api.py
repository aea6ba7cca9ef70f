import asyncio
import threading

import pytest
import torch

import transfer_queue as tq
from support.batches import batch, objects
from support.rows import numbered
from support.waiting import PATIENCE, in_background, in_threads

pytestmark = pytest.mark.usefixtures("client")


def contents():
    tags = tq.kv_list("train")["train"]
    return tags, tq.kv_batch_get(list(tags), "train")["x"].tolist()


def test_a_put_reports_merged_tags_and_the_fields_that_all_keys_have():
    tq.kv_put("a", "train", {"z": 1, "only_a": 1}, {"kept": 1, "replaced": {"deep": 1}})
    tq.kv_put("b", "train", {"z": 1})
    meta = tq.kv_batch_put(["b", "a"], "train", batch(x=[1, 2]), [{}, {"replaced": None}])
    assert meta == tq.KVBatchMeta(["b", "a"], [{}, {"kept": 1, "replaced": None}], "train", ["x", "z"])


def test_rows_come_in_the_order_of_the_keys_and_fields_sorted():
    tq.kv_batch_put(["a", "b"], "train", batch(z=[1, 2], x=[3, 4]))
    read = tq.kv_batch_get(["b", "a", "b"], "train")
    assert [(field, column.tolist()) for field, column in read.items()] == [("x", [4, 3, 4]), ("z", [2, 1, 2])]
    assert tq.kv_batch_get("a", "train", "z").to_dict() == {"z": torch.tensor([1])}


def test_a_missing_key_is_named_by_reads_and_ignored_by_clears(client):
    meta = tq.kv_batch_put(["a", "b"], "train", batch(x=[1, 2]))
    meta.keys = ["a", "missing", "b"]
    for read in (tq.kv_batch_get, client.kv_retrieve_meta, lambda *_: tq.kv_batch_get_by_meta(meta)):
        with pytest.raises(ValueError, match=r"keys or partition were not found.*missing"):
            read(meta.keys, "train")
    tq.kv_clear(meta.keys, "train")
    assert tq.kv_list() == {"train": {}}


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_selected_field_that_no_row_has_is_left_out_silently():
    tq.kv_put("a", "train", {"x": 1})
    tq.kv_put("other", "train", {"elsewhere": 1})
    assert list(tq.kv_batch_get("a", "train", ["x", "unknown", "elsewhere"]).keys()) == ["x"]
    assert tq.kv_batch_get("a", "train", "unknown").batch_size == (0,)


def test_a_selected_field_that_some_rows_have_is_left_out_with_a_warning():
    tq.kv_put("a", "train", {"x": 1, "reward": 1})
    tq.kv_put("b", "train", {"x": 2})
    with pytest.warns(UserWarning, match="reward") as caught:
        assert list(tq.kv_batch_get(["a", "b"], "train", ["x", "reward"]).keys()) == ["x"]
    assert caught[0].filename == __file__


def test_keys_with_no_field_in_common_are_not_ready():
    tq.kv_put("a", "train", tag={})
    with pytest.raises(ValueError, match="not ready"):
        tq.kv_batch_get("a", "train")


def test_a_read_by_meta_keeps_to_its_fields():
    meta = tq.kv_put("a", "train", {"x": 1, "y": 2})
    tq.kv_put("a", "train", {"later": 3})
    assert list(tq.kv_batch_get_by_meta(meta).keys()) == ["x", "y"]
    with pytest.raises(ValueError, match=r"select_fields.*later.*not found"):
        tq.kv_batch_get_by_meta(meta, "later")


def test_only_keyed_rows_are_listed_and_in_the_order_of_creation(client):
    tq.kv_batch_put(["b", "a"], "train", tags=[{"n": 1}, {}])
    client.put(batch(x=[1]), partition_id="train")
    tq.kv_put("c", "eval", tag={})
    assert list(tq.kv_list("train")["train"].items()) == [("b", {"n": 1}), ("a", {})]
    assert (list(tq.kv_list()), tq.kv_list("unknown")) == (["train", "eval"], {})


def test_where_narrows_a_list_and_a_clear():
    tq.kv_batch_put(numbered(4), "train", tags=[{"step": step} for step in range(4)])
    assert list(tq.kv_list("train", where={"step": {">=": 2}})["train"]) == ["k2", "k3"]
    tq.kv_clear(["k0", "k3"], "train", where={"step": {"<": 2}})
    tq.kv_clear(None, "train", where={"step": 2})
    assert list(tq.kv_list("train")["train"]) == ["k1", "k3"]


def test_changes_follow_puts_and_clears():
    tq.kv_batch_put(["a", "b"], "train", tags=[{}, {}])
    first = tq.kv_changes("train")
    assert first.changed == {"a": {}, "b": {}}
    tq.kv_clear("a", "train")
    second = asyncio.run(tq.async_kv_changes("train", first.cursor))
    assert (second.changed, second.cleared) == ({}, ["a"])
    waiting = in_background(tq.kv_changes, "train", second.cursor, where={"done": True}, timeout=PATIENCE)
    tq.kv_put("b", "train", tag={"done": True})
    assert waiting.result(PATIENCE).changed == {"b": {"done": True}}


@pytest.mark.parametrize(
    ("put", "error"),
    [
        (lambda: tq.kv_put("new", "train"), ValueError),
        (lambda: tq.kv_put("new", "train", [1]), ValueError),
        (lambda: tq.kv_put("new", "train", batch(x=[1, 2])), ValueError),
        (lambda: tq.kv_put("new", "train", {"x": torch.nested.as_nested_tensor([torch.ones(1)])}), ValueError),
        (lambda: tq.kv_batch_put(["a", "new"], "train", {"x": [7, 8]}), AttributeError),
        (lambda: tq.kv_batch_put(["a", "new"], "train", batch(x=[7, 8]), [{"n": 2}]), ValueError),
        (lambda: tq.kv_batch_put(["a", "new", "a"], "train", batch(x=[7, 8, 9])), ValueError),
        (lambda: tq.kv_batch_put(["a", "new"], "train", batch(x=[7, 8], y=objects(1, threading.Lock()))), ValueError),
        (lambda: tq.kv_batch_put(["a", "new"], "train", batch(x=[7, 8]), [{}, {"n": threading.Lock()}]), ValueError),
        (lambda: tq.kv_batch_put(["a", "new"], "train", batch(x=torch.zeros(1).expand(2, 1 << 27))), RuntimeError),
        (lambda: tq.kv_clear(None, "train"), TypeError),
        (lambda: tq.kv_clear([], "train"), ValueError),
    ],
)
def test_a_refused_call_changes_nothing(put, error):
    tq.kv_batch_put(["a"], "train", batch(x=[1]), [{"n": 1}])
    with pytest.raises(error):
        put()
    assert contents() == ({"a": {"n": 1}}, [1])


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda: tq.kv_batch_put(["a"], "train", {"x": [1]}), AttributeError, "fields must be a TensorDict"),
        (lambda: tq.kv_batch_get_by_meta(None), AttributeError, "meta must be a KVBatchMeta"),
        (lambda: tq.kv_batch_get("a", "train", 5), TypeError, "select_fields must be"),
        (lambda: tq.kv_batch_get("a", "train", ["x", 5]), TypeError, "select_fields must be"),
        (lambda: tq.kv_batch_get(("a",), "train"), TypeError, "keys must be"),
    ],
)
def test_an_argument_of_the_wrong_type_is_named(call, error, cause):
    with pytest.raises(error, match=cause):
        call()


def test_writers_of_different_tag_entries_lose_none():
    in_threads(4, lambda writer: [tq.kv_put("a", "train", tag={f"{writer}/{step}": 0}) for step in range(25)])
    assert len(tq.kv_list("train")["train"]["a"]) == 100


def test_a_read_never_gives_the_value_of_another_key(processes):
    def churn():
        import headrace

        partition = headrace.connect().partition("train")
        for key in "ab" * 300:
            partition.put({"x": [key]}, [key])
            partition.clear([key])
        partition.put({"x": ["a"]}, ["a"])

    def read(_):
        seen = set()
        while True:
            is_last = writer.poll() is not None
            try:
                seen.add(tq.kv_batch_get("a", "train")["x"][0])
            except ValueError as error:
                seen.add("a" if "were not found" in str(error) and not is_last else str(error))
            if is_last:
                return seen

    writer = processes.call(churn)
    assert in_threads(8, read) == [{"a"}] * 8


def test_each_asynchronous_call_may_have_a_new_loop():
    asyncio.run(tq.async_kv_put("a", "train", {"x": torch.tensor(1)}))
    meta = asyncio.run(tq.async_kv_batch_put(["b"], "train", batch(x=[2]), [{"n": 1}]))
    assert asyncio.run(tq.async_kv_batch_get(["b", "a"], "train"))["x"].tolist() == [2, 1]
    assert asyncio.run(tq.async_kv_batch_get_by_meta(meta))["x"].tolist() == [2]
    asyncio.run(tq.async_kv_clear("a", "train"))
    assert asyncio.run(tq.async_kv_list()) == {"train": {"b": {"n": 1}}}


def test_a_blocking_call_works_inside_a_running_loop():
    async def put():
        return tq.kv_put("a", "train", {"x": 1})

    assert asyncio.run(put()).fields == ["x"]
