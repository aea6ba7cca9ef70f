"""Public keys and their links, single fields, and what native clients can add to a partition."""

import pytest
import torch
from tensordict import NonTensorData, TensorDict

import headrace
import support.plug_ins  # noqa: F401
import transfer_queue as tq
from support.batches import batch, fetch, objects
from support.deployments import MIB, status, used_bytes
from support.waiting import PATIENCE, in_background, wait_until
from transfer_queue import PUBLIC_PARTITION

IMAGE = torch.arange(MIB // 4, dtype=torch.int32)


@pytest.fixture
def linked(client):
    """Keys a and b are linked to p, and nothing is to q."""
    tq.kv_batch_put(["p", "q"], PUBLIC_PARTITION, batch(image=torch.stack([IMAGE, -IMAGE]), x=[1, 2]), [{"n": 1}] * 2)
    tq.kv_put("a", "train", {"own": torch.tensor(5)}, {"n": 1})
    tq.kv_link(["a", "b"], "train", "p", ["image", "x"])


@pytest.fixture
def train(server):
    with headrace.connect(server.address) as native:
        yield native.partition("train")


def state():
    return {name: (rows, tq.kv_describe(list(rows), name)) for name, rows in tq.kv_list().items()}


def public_meta():
    return tq.get_client().kv_retrieve_meta(["q", "p"], PUBLIC_PARTITION)


@pytest.mark.usefixtures("linked")
class TestLinks:
    def test_linked_fields_are_read_like_any_and_stored_once(self, server, client):
        tq.kv_link(["c", "b"], "train", ["p", "q"], ["x", "image"])
        assert [torch.equal(row, IMAGE) for row in tq.kv_batch_get(["a", "b", "c"], "train")["image"]] == [1, 0, 1]
        assert fetch(client, 3) == [1, 2, 1]
        assert used_bytes(server.address) < 2.1 * MIB
        assert tq.kv_list("train") == {"train": {"a": {"n": 1}, "b": {}, "c": {}}}
        assert tq.kv_describe(["a", "b"], "train") == {
            "a": {"fields": ["image", "own", "x"], "unfinalized": [], "links": {"image": "p", "x": "p"}},
            "b": {"fields": ["image", "x"], "unfinalized": [], "links": {"image": "q", "x": "q"}},
        }

    def test_a_refused_link_changes_nothing(self):
        tq.kv_put("r", PUBLIC_PARTITION, {"own": torch.tensor(6)})
        before = state()
        for error, cause, arguments in [
            (ValueError, "repeated", (["c", "c"], "train", "p", "x")),
            (RuntimeError, "empty", ([], "train", "p", "x")),
            (RuntimeError, "absent", (["c", "d"], "train", ["p", "absent"], "x")),
            (RuntimeError, "absent", ("c", "new", "p", ["x", "absent"])),
            (RuntimeError, "1 public keys for 2", (["c", "d"], "train", ["p"], "x")),
            (RuntimeError, "2 public keys for 1", ("c", "train", ["p", "q"], "x")),
            (RuntimeError, "public key cannot", ("c", PUBLIC_PARTITION, "p", "x")),
            (RuntimeError, "itself", (["c", "a"], "train", "r", "own")),
            (RuntimeError, "needs a field", ("c", "train", "p", [])),
            (TypeError, "fields must be", ("c", "train", "p", None)),
        ]:
            with pytest.raises(error, match=cause):
                tq.kv_link(*arguments)
        assert (state(), tq.kv_clear_unlinked_public()) == (before, [])

    @pytest.mark.parametrize(
        "change",
        [
            lambda _: tq.kv_put("p", PUBLIC_PARTITION, {"x": torch.tensor(9)}),
            lambda _: tq.kv_batch_put(["new", "p"], PUBLIC_PARTITION, batch(other=[8, 9])),
            lambda _: tq.kv_put("p", PUBLIC_PARTITION, tag={"n": 9}),
            lambda _: tq.kv_clear(["q", "p"], PUBLIC_PARTITION),
            lambda _: tq.kv_clear("p", PUBLIC_PARTITION, fields="x"),
            lambda _: tq.kv_clear(None, PUBLIC_PARTITION, where={"n": 1}),
            lambda client: client.put(batch(x=[8, 9]), public_meta()),
            lambda client: client.set_custom_meta(public_meta()),
            lambda client: client.clear_samples(public_meta()),
            lambda client: client.clear_partition(PUBLIC_PARTITION),
        ],
    )
    def test_a_linked_public_key_cannot_be_changed(self, client, change):
        before = state()
        with pytest.raises(RuntimeError, match="while it is linked"):
            change(client)
        assert state() == before
        assert tq.kv_batch_get(["p", "q"], PUBLIC_PARTITION)["x"].tolist() == [1, 2]
        client.clear_partition("train")
        change(client)

    def test_other_public_keys_can_be_created_beside_it(self, client):
        assert len(client.kv_retrieve_meta(["p", "new"], PUBLIC_PARTITION, create=True)) == 2

    def test_a_linked_field_can_be_put_only_once_it_is_cleared(self, client):
        with pytest.raises(ValueError, match='linked to public key "p"'):
            tq.kv_batch_put(["new", "a"], "train", batch(x=[8, 9]))
        with pytest.raises(ValueError, match='linked to public key "p"'):
            client.put(batch(x=[9]), client.kv_retrieve_meta("a", "train"))
        tq.kv_clear("a", "train", fields="x")
        tq.kv_put("a", "train", {"x": torch.tensor(9)})
        assert tq.kv_batch_get(["a", "b"], "train")["x"].tolist() == [9, 1]
        assert tq.kv_exists("new", "train") == {}

    def test_a_public_key_goes_after_its_last_link(self, server, client):
        tq.kv_link("c", "other", "p", "x")
        tq.kv_clear("a", "train")
        tq.kv_clear("b", "train", fields=["image", "x"])
        assert tq.kv_clear_unlinked_public(["p", "absent"]) == []
        client.clear_samples(client.kv_retrieve_meta("c", "other"))
        assert [tq.kv_clear_unlinked_public() for _ in range(2)] == [["p"], []]
        assert tq.kv_clear_unlinked_public("q") == ["q"]
        wait_until(lambda: used_bytes(server.address) == 0)

    @pytest.mark.parametrize("is_in_parts", [False, True])
    def test_a_checkpoint_keeps_links_and_which_keys_have_had_one(self, server, client, tmp_path, is_in_parts):
        tq.kv_put("r", PUBLIC_PARTITION, {"x": torch.tensor(3)})
        tq.kv_link("c", "train", "r", "x")
        tq.kv_clear("c", "train")
        before = state()
        if is_in_parts:
            client.save_controller_checkpoint(tmp_path / "books")
            client.save_storage_checkpoint(tmp_path)
        else:
            tq.save_checkpoint(tmp_path / "saved")
        client.clear_partition("train")
        client.clear_partition(PUBLIC_PARTITION)
        if is_in_parts:
            client.load_storage_checkpoint(tmp_path)
            client.load_controller_checkpoint(tmp_path / "books")
        else:
            tq.load_checkpoint(tmp_path / "saved")

        assert state() == before
        assert all(torch.equal(row, IMAGE) for row in tq.kv_batch_get(["a", "b"], "train")["image"])
        wait_until(lambda: used_bytes(server.address) < 2.1 * MIB)
        with pytest.raises(RuntimeError, match="while it is linked"):
            tq.kv_clear("p", PUBLIC_PARTITION)
        with pytest.raises(ValueError, match="linked"):
            tq.kv_put("a", "train", {"x": torch.tensor(9)})
        assert tq.kv_clear_unlinked_public() == ["r"]
        client.clear_partition("train")
        assert tq.kv_clear_unlinked_public() == ["p"]


def test_keys_that_do_not_exist(client):
    assert (tq.kv_exists("a", "train"), tq.kv_clear_unlinked_public("a")) == ({}, [])
    tq.kv_clear("a", "train", fields="x")
    assert tq.kv_list() == {}
    tq.kv_put("a", "train", tag={"n": 1})
    assert (tq.kv_exists(["b", "a", "a"], "train"), tq.kv_exists([], "train")) == ({"a": []}, {})
    for partition in ["train", "absent"]:
        with pytest.raises(RuntimeError, match=f"not found in partition '{partition}'"):
            tq.kv_describe(["a", "b"], partition)


def test_a_cleared_field_is_absent_and_its_row_stays_consumed(client):
    tq.kv_batch_put(["a", "b"], "train", batch(x=[1, 2], y=[3, 4]), [{"n": 1}, {"n": 2}])
    old = client.get_meta(["x", "y"], 2, "train", task_name="update")
    tq.kv_clear(["a", "b"], "train", fields=[])
    tq.kv_clear(["a", "b", "absent"], "train", ["y", "absent"], where={"n": 1})
    assert tq.kv_exists(["a", "b"], "train") == {"a": ["x"], "b": ["x", "y"]}
    assert client.get_production_status(["y"], "train")[1].tolist() == [[0], [1]]
    assert (fetch(client, 1), fetch(client, 1, fields="xy", task="reward")) == ([], [2])
    assert list(tq.kv_batch_get(["a", "b"], "train").keys()) == ["x"]
    with pytest.raises(tq.StorageKeyNotFoundError, match='no field "y"'):
        client.get_data(old)


def test_an_unfinished_field_is_absent(client, train):
    train.append({"x": [torch.tensor([1])]}, ["a"])
    assert tq.kv_describe("a", "train") == {"a": {"fields": [], "unfinalized": ["x"], "links": {}}}
    assert (tq.kv_exists("a", "train"), fetch(client, 1)) == ({"a": []}, [])
    assert not client.check_production_status(["x"], "train")
    assert not client.get_meta(["x"], 1, "train", "force_fetch").is_ready
    with pytest.raises(ValueError, match="not ready"):
        tq.kv_batch_get("a", "train")
    assert tq.kv_put("a", "train", {"y": 1}).fields == client.kv_retrieve_meta("a", "train").field_names == ["y"]
    train.append({"x": [torch.tensor([2, 3])]}, ["a"], finish=True)
    assert client.get_data(client.get_meta(["x"], 1, "train", task_name="update"))["x"][0].tolist() == [1, 2, 3]


@pytest.mark.parametrize("backend", ["SimpleStorage", "Memory"])
def test_each_way_to_add_rows_waits_for_a_limit(server, train, backend):
    tq.init({"backend": {"storage_backend": backend}})
    client = tq.get_client()
    train.set_limit(rows=1)
    tq.kv_put("a", "train", {"x": torch.tensor(1)})
    calls = [
        in_background(tq.kv_put, "b", "train", {"x": torch.tensor(2)}),
        in_background(client.put, batch(x=[3]), partition_id="train"),
        in_background(client.get_meta, ["x"], 1, "train", "insert"),
        in_background(client.kv_retrieve_meta, "c", "train", create=True),
    ]
    wait_until(lambda: status(server.address)["partitions"]["train"]["limit"]["waiting_puts"] == len(calls))
    tq.kv_put("a", "train", {"y": torch.tensor(1)})
    train.set_limit(rows=5)
    assert [len(call.result(PATIENCE)) for call in calls] == [1] * 4


def test_a_value_that_rows_of_one_put_have_in_common_is_stored_once(server, client):
    keys = [str(row) for row in range(8)]
    for column in [IMAGE.expand(8, -1), objects(*[IMAGE] * 8), NonTensorData({"pixels": IMAGE}, batch_size=[8])]:
        data = TensorDict({"image": column}, batch_size=[8])
        tq.kv_batch_put(keys, "train", data)
        client.put(data, partition_id="train")
        assert used_bytes(server.address) < 2.1 * MIB
        rows = [row["pixels"] if isinstance(row, dict) else row for row in tq.kv_batch_get(keys, "train")["image"]]
        rows[0].zero_()
        assert [torch.equal(row, IMAGE) for row in rows] == [False] + [True] * 7
        client.clear_partition("train")
        wait_until(lambda: used_bytes(server.address) == 0)
