"""A data folder of each released format opens whole, and the manual describes the format as it is."""

import json
import re
import tarfile
from pathlib import Path

import pytest

import headrace
import transfer_queue as tq
from native.checkpoints.version1 import make as checkpoint
from native.checkpoints.version2 import make as pipelines
from native.checkpoints.version2.contents import assert_pipelines
from native.durability.version1 import make, make_pipelines
from support.census import paths_under
from support.deployments import status
from support.equality import assert_identical
from support.processes import run_command
from support.waiting import PATIENCE, wait_until

ROOT = Path(__file__).parents[3]


def unpack(parent, path=make.ARCHIVE):
    with tarfile.open(path) as archive:
        archive.extractall(parent, filter="data")
    return parent / "folder"


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    """Each test has partitions of its own."""
    with headrace.serve("16MiB", data_dir=unpack(tmp_path_factory.mktemp("version1"))) as server:
        yield server.address


def keys(partition, task, **options):
    """Those that the task is offered now."""
    found = []
    while True:
        try:
            with partition.take(task, ["x"], 1, timeout=0, **options) as batch:
                found += batch.keys
        except (headrace.DeadlineError, headrace.DrainedError):
            return found


def test_an_open_lease_is_kept_for_its_client(client):
    shared = client.partition("shared")
    assert keys(shared, "held") == list("cdef")
    assert shared.rewind("held") == 6


def test_the_partitions_are_there_and_the_torn_put_is_not(address):

    assert set(status(address)["partitions"]) == {
        *("values", "axes", "work", "fleeting", "long", "marked", "feed", "notes"),
        *("reserving", "sampled", "handled", "shared"),
    }


def test_values_of_every_kind(client):
    values, long = client.partition("values"), client.partition("long")
    assert_identical(values.get(checkpoint.KEYS), checkpoint.columns())
    assert_identical(values.list(), {**dict(zip(checkpoint.KEYS, checkpoint.TAGS, strict=True)), "bare": {}})
    with values.take("reader", [], 4, timeout=0) as batch:
        assert (batch.keys, batch.groups) == ([*checkpoint.KEYS, "bare", None], [*checkpoint.GROUPS, None, None])
    assert values.take("other", ["unkeyed"], 1, timeout=0).data == {"unkeyed": ["row"]}
    assert client.partition("axes").get(["kept"])["x"]._ragged_idx == 2
    assert long.get(long.list()) == {"x": [make.LONG, b"new"]}


def test_progress_seals_and_lifetimes(client):
    work, fleeting = client.partition("work"), client.partition("fleeting")
    with pytest.raises(headrace.InvalidInputError, match="sealed"):
        work.put({"x": [3]})
    assert (keys(work, "held"), keys(work, "given_up")) == (["c"], ["b", "c"])
    assert sorted(keys(work, "twice", uses=2)) == ["a", "b", "b", "c", "c"]
    work.take("failed_once", ["x"], 1, max_attempts=2).release()
    assert [[row.key for row in work.list_set_aside(task)] for task in ("given_up", "failed_once")] == [["a"], ["a"]]
    assert (keys(work, "last"), list(work.list()), keys(work, "done")) == (["a", "b", "c"], ["c"], ["c"])
    fleeting.put(keys=["late"])
    wait_until(lambda: not fleeting.list())


def test_marks_bring_rows_back_in_their_first_order(client):
    marked = client.partition("marked")
    assert marked.marks("update") == ["step-2", "step-3"]
    assert marked.rewind("update", "step-2") == 2
    assert keys(marked, "update") == ["c", "b", "a"]


def test_a_rank_gets_its_share_of_a_batch_that_another_has_finished(client):
    def take(rank):
        with client.partition("shared").take("ranks", ["x"], 2, rank=rank, ranks=2, timeout=PATIENCE) as batch:
            return batch.keys

    # After the grace of the job that wrote the folder.
    assert (take(0), take(1)) == ([], ["b", "c"])


def test_a_cursor_goes_on(client):
    [cursor] = client.partition("notes").get(["cursor"])["x"]
    assert client.partition("feed").changes(cursor)[:2] == ({"retagged": {"n": 1}, "added": {}}, ["gone"])


def test_cached_samples_reserved_ids_and_handles(address, client, monkeypatch):
    def fetch(task, rank, batch_index):
        config = {"dp_rank": rank, "batch_index": batch_index}
        ids = store.get_meta([], 2, "sampled", task_name=task, sampling_config=config).global_indexes
        return ids and store.kv_retrieve_keys(ids, "sampled")

    monkeypatch.setenv("HEADRACE_ADDRESS", address)
    tq.init({"controller": {"sampler": tq.SeqlenBalancedSampler(2, 2), "polling_mode": True}})
    try:
        store = tq.get_client()
        assert fetch("update", 0, 6) == []
        assert [fetch("update", rank, 5) for rank in (0, 1)] == [["q0", "q1"], ["p0", "p1"]]
        assert len(store.get_consumption_status("any", "reserving")[0]) == 3
        [handle] = client.partition("notes").get(["handle"])["x"]
        assert list(store.get_data(handle)["x"]) == ["by handle"]
    finally:
        tq.close()


def test_the_doctor_finds_only_the_torn_write(tmp_path):
    report = json.loads(run_command("doctor", "--json", str(unpack(tmp_path))).stdout)
    checks = {check["name"]: check for check in report["checks"]}
    assert [checks[name]["status"] for name in ["label", "journal", "segments", "cells"]] == ["ok"] * 4
    assert "torn last write" in checks["journal"]["detail"]


def test_pieces_links_limits_and_a_partly_ended_lease(tmp_path):
    folder = unpack(tmp_path, make_pipelines.ARCHIVE)
    with headrace.serve("16MiB", data_dir=folder) as server, headrace.connect(server.address) as client:
        parts = client.partition("parts")
        assert keys(parts, "update") == ["returned"]
        assert [row.key for row in parts.list_set_aside("update")] == ["failed"]
        assert status(server.address)["partitions"]["parts"]["tasks"]["update"]["leased"] == 1
        assert_pipelines(client)
        wait_until(lambda: not any(path.suffix == ".cells" for path in paths_under(folder)))


def test_the_doctor_counts_a_shared_piece_once_and_names_all_who_lose_it(tmp_path):
    def examine():
        return json.loads(run_command("doctor", "--json", str(folder)).stdout)["data_folder"]

    folder = unpack(tmp_path, make_pipelines.ARCHIVE)
    found = examine()
    assert {name: it["bytes"] for name, it in found["partitions"].items()} == {**pipelines.BYTES, "parts": 0}
    assert (found["lost_rows"], found["damaged_files"]) == ([], [])

    for segment in folder.glob("units/*/*.cells"):
        segment.write_bytes(segment.read_bytes().replace(pipelines.TURNS[1], pipelines.TURNS[1].upper()))
    lost = sorted((row["partition"], row["key"], row["fields"]) for row in examine()["lost_rows"])
    assert lost == [("prompts", "copy", ["text"]), ("train", "finished", ["text"]), ("train", "growing", ["text"])]


def test_the_manual_has_every_field_of_the_stored_messages():
    source = (ROOT / "crates" / "protocol" / "src" / "messages" / "journal.rs").read_text()
    manual = re.sub("//.*", "", (ROOT / "docs" / "formats" / "data-folder.md").read_text())
    described = dict(re.findall(r"^message (\w+) \{(.*?)\}", manual, re.MULTILINE | re.DOTALL))
    messages = re.findall(r"^    (\w+) \{\n(.*?)^    \}", source, re.MULTILINE | re.DOTALL)
    assert len(messages) > 15
    for name, body in messages:
        fields = re.findall(r"^ +(\w+): .* = (\d+) \(", body, re.MULTILINE)
        assert re.findall(r"(\w+) = (\d+);", described[name]) == fields
