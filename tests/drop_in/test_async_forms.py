"""Every `async_` name passes on each of its arguments, and does what its blocking form does."""

import asyncio

import pytest

import transfer_queue as tq
from support.batches import batch


class Caller:
    """Makes each call in one of its two forms, and notes the names."""

    def __init__(self, target, is_async):
        self._target, self._is_async, self._called = target, is_async, set()

    def __getattr__(self, name):
        self._called.add(f"async_{name}")
        if not self._is_async:
            return getattr(self._target, name)
        return lambda *arguments, **options: asyncio.run(getattr(self._target, f"async_{name}")(*arguments, **options))

    def not_called(self):
        return {name for name in dir(self._target) if name.startswith("async_")} - self._called


def doubled(columns):
    return {name: 2 * column for name, column in columns.items()}


both_forms = pytest.mark.parametrize("is_async", [False, True], ids=["blocking", "async"])


@both_forms
def test_the_key_functions(client, is_async):
    api = Caller(tq, is_async)
    one = batch(x=[1], y=[2])
    assert api.kv_put("a", "train", one, {"n": 0}, doubled).tags == [{"n": 0}]
    meta = api.kv_batch_put(["b", "c"], "train", batch(x=[3, 4], y=[5, 6]), [{"n": 1}, {"n": 2}], doubled)
    api.kv_put("z", "other", tag={"n": 1})
    assert api.kv_batch_get(["c", "a"], "train", "y").to_dict(convert_tensors=True) == {"y": [12, 4]}
    assert api.kv_batch_get_by_meta(meta, "x").to_dict(convert_tensors=True) == {"x": [6, 8]}
    assert api.kv_list("train", where={"n": 1}) == {"train": {"b": {"n": 1}}}

    first = api.kv_changes("train", where={"n": 2})
    assert first.changed == {"c": {"n": 2}}
    api.kv_clear(["a", "c"], "train", where={"n": 2})
    assert list(api.kv_list()["train"]) == ["a", "b"]
    assert api.kv_changes("train", first.cursor, where={"n": 2}, timeout=1).cleared == ["c"]
    with pytest.raises(ValueError, match="not found"):
        api.kv_batch_get("c", "train")

    api.kv_batch_put(["p", "q"], tq.PUBLIC_PARTITION, batch(z=[7, 8]))
    api.kv_link("a", "train", "p", "z")
    api.kv_clear("a", "train", "x")
    assert api.kv_exists(["a", "c"], "train") == {"a": ["y", "z"]}
    assert api.kv_describe("a", "train")["a"]["links"] == {"z": "p"}
    assert api.kv_clear_unlinked_public(["p", "q"]) == ["q"]
    assert api.not_called() == set()


@both_forms
def test_the_clients_methods(start, tmp_path, is_async):
    api = Caller(start(sampler="RankAwareSampler", polling_mode=True), is_async)

    def fetch(task, index):
        config = {"dp_rank": 0, "batch_index": index}
        return api.get_meta(["x"], 1, "train", "fetch", task, config)

    def consumed(task):
        return api.get_consumption_status(task, "train")[1].tolist()

    meta = api.kv_retrieve_meta(["a", "b"], "train", True)
    assert api.kv_retrieve_keys(meta.global_indexes[::-1], "train") == ["b", "a"]
    api.put(batch(x=[1]), meta[:1], data_parser=doubled)
    assert api.get_production_status(["x"], "train")[1].tolist() == [[1], [0]]
    assert not api.check_production_status(["x"], "train")
    api.put(batch(x=[5]), meta[1:])
    assert api.check_production_status(["x"], "train")
    meta.update_custom_meta([{"n": 1}, {"n": 2}])
    api.set_custom_meta(meta)
    assert api.get_data(api.put(batch(x=[7]), partition_id="other"))["x"].tolist() == [7]
    assert len(api.get_meta(["x"], 3, "third", "insert")) == 3
    assert api.kv_list("train") == {"train": {"a": {"n": 1}, "b": {"n": 2}}}

    assert [api.get_data(fetch("update", index))["x"].tolist() for index in (0, 0, 1)] == [[2], [2], [5]]
    first = fetch("reward", 0)
    assert [api.check_consumption_status(task, "train") for task in ("update", "reward")] == [True, False]
    api.save_controller_checkpoint(tmp_path / "books")
    assert api.reset_consumption("train", "update")
    assert (consumed("update"), consumed("reward")) == ([0, 0], [1, 0])
    api.load_controller_checkpoint(tmp_path / "books")
    assert consumed("update") == [1, 1]

    api.save_storage_checkpoint(tmp_path)
    api.clear_samples(api.kv_retrieve_meta(api.kv_retrieve_keys(first.global_indexes, "train"), "train"))
    api.clear_partition("other")
    api.clear("third")
    assert (api.get_partition_list(), api.kv_list()) == (["train"], {"train": {"b": {"n": 2}}})
    api.load_storage_checkpoint(tmp_path)
    assert api.get_data(api.kv_retrieve_meta(["a", "b"], "train"))["x"].tolist() == [2, 5]
    assert api.not_called() == set()


def test_the_checks_under_the_names_of_0_1_4(client):
    client.put(batch(x=[1]), partition_id="train")
    client.get_meta(["x"], 1, "train", task_name="update")
    produced = [asyncio.run(client.check_data_production_status([field], "train")) for field in "xy"]
    consumed = [asyncio.run(client.check_data_consumption_status(task, "train")) for task in ("update", "reward")]
    assert produced == consumed == [True, False]
