"""The checkpoint folder, its two halves, samplers' state, and handles across a load."""

import asyncio
import json
from pathlib import Path

import pytest

import headrace
import transfer_queue as tq
from support.batches import batch, fetch


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "step.1"


def put(value):
    tq.kv_put("key", "train", {"x": value}, {"value": value})


def stored():
    value = tq.kv_batch_get("key", "train")["x"][0]
    assert tq.kv_list() == {"train": {"key": {"value": value}}}
    return value


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.parametrize("call", [tq.save_checkpoint, tq.load_checkpoint])
def test_it_needs_init(server, folder, call):
    with pytest.raises(RuntimeError, match="not initialized"):
        call(folder)


def test_a_save_replaces_the_folder_and_leaves_nothing_else(client, folder):
    folder = folder / "new" / "parents"
    put("old")
    tq.save_checkpoint(folder)
    (folder / "stray").touch()
    (folder.with_name("parents.tmp") / "left").mkdir(parents=True)
    (folder.with_name("parents.old") / "left").mkdir(parents=True)
    put("new")
    tq.save_checkpoint(f"{folder}/", include_storage=False, metadata={"step": 3, "name": "é"})
    assert (names(folder.parent), names(folder)) == (["parents"], ["metadata.json", "simple_storage"])
    described = json.loads((folder / "metadata.json").read_text())
    assert described == {"storage_saved": True, "user_metadata": {"step": 3, "name": "é"}}
    put("later")
    tq.load_checkpoint(str(folder))
    assert stored() == "new"


@pytest.mark.parametrize("step", ["metadata", "storage", "rename"])
def test_a_failed_save_leaves_the_previous_checkpoint(client, folder, monkeypatch, step):
    def fail(*_):
        raise OSError("no way")

    put("old")
    tq.save_checkpoint(folder)
    put("new")
    with monkeypatch.context() as patch:
        if step == "storage":
            patch.setattr(client, "save_storage_checkpoint", fail)
        elif step == "rename":
            rename = Path.rename
            patch.setattr(Path, "rename", lambda path, to: (fail if path.suffix == ".tmp" else rename)(path, to))
        with pytest.raises((OSError, TypeError), match=r"no way|not JSON serializable"):
            tq.save_checkpoint(folder, metadata={"value": object() if step == "metadata" else 1})
    assert names(folder.parent) == [folder.name]
    tq.load_checkpoint(folder)
    assert stored() == "old"


def test_a_load_recovers_the_folder_that_a_dead_save_moved_away(client, folder):
    put("old")
    tq.save_checkpoint(folder)
    folder.rename(f"{folder}.old")
    put("new")
    tq.load_checkpoint(folder)
    assert (stored(), names(folder.parent)) == ("old", [folder.name])


def test_a_save_does_not_replace_a_file(client, folder):
    folder.write_text("precious")
    with pytest.raises(NotADirectoryError):
        tq.save_checkpoint(folder)
    assert folder.read_text() == "precious"


@pytest.mark.parametrize("name", ["metadata.json", "simple_storage/checkpoint.headrace"])
def test_a_damaged_or_missing_file_is_named(client, folder, name):
    with pytest.raises(FileNotFoundError, match=folder.name):
        tq.load_checkpoint(folder)
    put("old")
    tq.save_checkpoint(folder)
    put("new")
    (folder / name).write_bytes((folder / name).read_bytes()[:-2])
    with pytest.raises(headrace.CorruptDataError, match=name):
        tq.load_checkpoint(folder)
    (folder / name).unlink()
    with pytest.raises(FileNotFoundError, match=name):
        tq.load_checkpoint(folder)
    assert stored() == "new"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_metadata_that_an_editor_saved_again_is_read(client, folder, encoding):
    put("old")
    tq.save_checkpoint(folder)
    put("new")
    path = folder / "metadata.json"
    path.write_text(path.read_text(), encoding, newline="\r\n")
    tq.load_checkpoint(folder)
    assert stored() == "old"


@pytest.mark.parametrize("is_async", [False, True])
def test_the_halves_restore_all_together(client, folder, is_async):
    def call(name, path):
        asyncio.run(getattr(client, f"async_{name}")(path)) if is_async else getattr(client, name)(path)

    client.put(batch(x=[0, 1, 2]), partition_id="train")
    assert fetch(client, 1) == [0]
    call("save_storage_checkpoint", str(folder))
    call("save_controller_checkpoint", str(folder / "controller_state.pkl"))
    client.clear_partition("train")
    call("load_storage_checkpoint", str(folder))
    call("load_controller_checkpoint", str(folder / "controller_state.pkl"))
    assert fetch(client, 2) == [1, 2]
    with pytest.raises(FileNotFoundError, match="absent"):
        call("load_controller_checkpoint", folder / "absent")


def test_the_controller_half_rewinds_tags_and_consumption_but_not_values(client, tmp_path):
    tq.kv_batch_put(["a", "b"], "train", batch(x=[0, 1]), [{"step": 1}] * 2)
    client.save_controller_checkpoint(tmp_path / "books")
    assert fetch(client, 2) == [0, 1]
    tq.kv_batch_put(["a", "c"], "train", batch(x=[5, 6]), [{"step": 2}] * 2)
    client.load_controller_checkpoint(tmp_path / "books")
    assert tq.kv_list() == {"train": {"a": {"step": 1}, "b": {"step": 1}}}
    assert fetch(client, 2) == [5, 1]


@pytest.mark.parametrize(
    ("kind", "sizes"), [(tq.GRPOGroupNSampler, [2]), (tq.RankAwareSampler, []), (tq.SeqlenBalancedSampler, [2, 2])]
)
@pytest.mark.parametrize("is_subclass", [False, True])
def test_a_samplers_cached_batches_come_back(start, folder, kind, sizes, is_subclass):
    def fetch_for(rank, batch_index):
        config = {"task_name": "update", "partition_id": "train", "dp_rank": rank, "batch_index": batch_index}
        meta = client.get_meta(["x"], 2, "train", "fetch", "update", config)
        return client.get_data(meta)["x"].tolist()

    client = start(sampler=(type("Own", (kind,), {}) if is_subclass else kind)(*sizes), polling_mode=True)
    client.put(batch(x=list(range(8))), partition_id="train")
    fetched = fetch_for(0, 0)
    tq.save_checkpoint(folder)
    client.clear_partition("train")
    tq.load_checkpoint(folder)
    assert fetch_for(0, 0) == fetched
    assert sorted(fetched + fetch_for(0, 1) + fetch_for(1, 0) + fetch_for(1, 1)) == list(range(8))


class Rotating(tq.BaseSampler):
    """Consumes nothing, and starts one row further each time."""

    position = 0

    def sample(self, ready_indexes, batch_size, **_):
        self.position += 1
        return ready_indexes[self.position - 1 :][:batch_size], []

    def save_checkpoint(self):
        return {"position": self.position}

    def load_checkpoint(self, state):
        self.position = state["position"]


def test_a_custom_samplers_own_state_comes_back(start, folder):
    client = start(sampler=Rotating, polling_mode=True)
    client.put(batch(x=[0, 1, 2, 3]), partition_id="train")
    assert fetch(client, 1) == [0]
    tq.save_checkpoint(folder)
    assert fetch(client, 1) + fetch(client, 1) == [1, 2]
    tq.load_checkpoint(folder)
    assert fetch(client, 1) == [1]


def test_a_sampler_that_cannot_load_fails_the_load_and_nothing_changes(start, folder):
    class Choosy(Rotating):
        def load_checkpoint(self, state):
            super().load_checkpoint(state)
            if self.position == 1:
                raise ValueError("an unfit state")

    client = start(sampler=Choosy, polling_mode=True)
    client.put(batch(x=[0, 1]), partition_id="train")
    assert fetch(client, 1) == [0]
    tq.save_checkpoint(folder)
    client.put(batch(x=[2, 3]), partition_id="train")
    assert fetch(client, 1) == [1]
    with pytest.raises(headrace.Error, match="an unfit state"):
        tq.load_checkpoint(folder)
    assert fetch(client, 1) + fetch(client, 1) == [2, 3]


def test_a_sampler_that_is_configured_after_the_load_gets_its_state(server, start, folder):
    client = start(sampler=Rotating, polling_mode=True)
    client.put(batch(x=[0, 1]), partition_id="train")
    assert fetch(client, 1) == [0]
    with headrace.connect(server.address) as native:
        native.save_checkpoint(folder)
        tq.close()
        native.load_checkpoint(folder)
        assert fetch(start(sampler=Rotating, polling_mode=True), 1) == [1]


def test_a_sampler_that_cannot_save_fails_the_save(start, folder):
    start(sampler=type("Unsaveable", (Rotating,), {"save_checkpoint": lambda _: 1 / 0}))
    with pytest.raises(headrace.Error, match="ZeroDivisionError"):
        tq.save_checkpoint(folder)
    assert names(folder.parent) == []


def test_a_checkpoint_with_no_sampler_state_empties_the_samplers_cache(server, start, folder):
    with headrace.connect(server.address) as native:
        native.partition("train").put({"x": batch(x=[0, 1])["x"]})
        native.save_checkpoint(folder)
        client = start(sampler=type("Own", (tq.GRPOGroupNSampler,), {}), polling_mode=True)
        config = {"partition_id": "train", "dp_rank": 0, "batch_index": 0}
        client.put(batch(x=[2]), partition_id="train")
        assert len(client.get_meta(["x"], 3, "train", "fetch", "update", config)) == 3
        native.load_checkpoint(folder)
    assert len(client.get_meta(["x"], 2, "train", "fetch", "update", config)) == 2


@pytest.mark.parametrize("reserved", [1, 8])
def test_handles_from_before_a_save_work_after_a_load_and_later_ones_fail(start, folder, monkeypatch, reserved):
    monkeypatch.setenv("TQ_PRE_ALLOC_SAMPLE_NUM", str(reserved))
    client = start(polling_mode=True)
    earlier = client.put(batch(x=[0, 1]), partition_id="train")
    tq.save_checkpoint(folder)
    later = client.put(batch(x=[2, 3]), partition_id="train")
    for _ in range(2):
        tq.load_checkpoint(folder)
        assert len(client.get_consumption_status("update", "train")[0]) == max(2, reserved)
        newest = client.put(batch(x=[4, 5]), partition_id="train")
        assert set(newest.global_indexes).isdisjoint(later.global_indexes)
        assert client.get_data(client.put(batch(y=[6, 7]), earlier))["x"].tolist() == [0, 1]
        with pytest.raises(headrace.NotFoundError):
            client.get_data(later)
        with pytest.raises(headrace.NotFoundError):
            client.put(batch(x=[8, 9]), later)
        client.clear_samples(later)
        assert fetch(client, 4) == [0, 1, 4, 5]
        later, earlier = newest, earlier.select_fields(["x"])


def test_a_second_save_at_the_same_time_is_refused_and_harms_nothing(start, folder, monkeypatch):
    save_storage = start().save_storage_checkpoint

    def save_and_race(draft):
        save_storage(draft)
        with pytest.raises(headrace.InvalidInputError, match="another save"):
            tq.save_checkpoint(folder)

    put("saved")
    monkeypatch.setattr(tq.get_client(), "save_storage_checkpoint", save_and_race)
    tq.save_checkpoint(folder)
    put("later")
    tq.load_checkpoint(folder)
    assert stored() == "saved"


def test_a_folder_that_is_no_checkpoint_is_not_replaced(start, folder):
    start()
    folder.mkdir()
    (folder / "model.pt").touch()
    with pytest.raises(FileExistsError, match="no checkpoint"):
        tq.save_checkpoint(folder)
    assert names(folder) == ["model.pt"]
