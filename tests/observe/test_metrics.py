import pytest

import headrace
from support.deployments import MIB, measured_units, start_cluster
from support.metrics import exporting, fetch, scrape
from support.pausing import pause_process
from support.waiting import PATIENCE, in_background, wait_until

KEYS = ["a", "b", "c", "d"]
TRAIN = {"partition_id": "train"}


def test_rows_and_progress(train, endpoint):
    train.put({"x": [bytes(1000) for _ in range(3)]}, KEYS[:3])
    train.put(keys=["d"])
    train.take("update", ["x"], 1).acknowledge()
    with train.take("update", ["x"], 1):
        page = scrape(endpoint)
    assert page.value("tq_partitions_total") == 1
    assert page.value("tq_partition_samples_total", **TRAIN) == page.value("tq_global_index_allocated_total") == 4
    assert page.by("task_name", "tq_partition_production_progress") == {"all": 0.75, "update": 0.75}
    assert page.by("task_name", "tq_partition_consumption_progress") == {"update": 0.25}
    assert page.value("tq_storage_active_keys_total") == page.value("headrace_field_rows", field="x") == 3
    assert page.value("headrace_partition_bytes") == 3000
    assert [page.value(f"headrace_task_{name}") for name in ["backlog_rows", "leased_rows"]] == [1, 1]
    assert page.value("tq_controller_memory_rss_bytes") > MIB < page.value("tq_storage_memory_rss_bytes")


def test_requests_are_counted_with_their_failures_and_scrapes_are_not(train, endpoint):
    train.put({"x": [1, 2, 3, 4]}, KEYS)
    train.get(["a", "b"])
    with pytest.raises(headrace.NotFoundError):
        train.get(["absent"])
    with pytest.raises(headrace.DeadlineError):
        train.take("update", ["y"], 1, timeout=0.11)
    train.clear(["a"])
    scrape(endpoint)
    page = scrape(endpoint)
    requests = {"NOTIFY_DATA_UPDATE": 1, "KV_RETRIEVE_META": 2, "GET_META": 1, "CLEAR_META": 1}
    assert page.by("op_type", "tq_controller_request_total") == requests
    assert page.by("op_type", "tq_controller_request_duration_seconds_count") == requests
    errors = {"NOTIFY_DATA_UPDATE": 0, "KV_RETRIEVE_META": 1, "GET_META": 1, "CLEAR_META": 0}
    assert page.by("op_type", "tq_controller_request_errors_total") == errors
    rows = {"NOTIFY_DATA_UPDATE": 4, "KV_RETRIEVE_META": 2, "GET_META": 0, "CLEAR_META": 1}
    assert page.by("op_type", "tq_controller_request_samples_total") == rows
    waits = page.by("le", "tq_controller_request_duration_seconds_bucket", op_type="GET_META")
    assert (waits["0.1"], waits["+Inf"]) == (0, 1)
    assert page.value("tq_controller_request_duration_seconds_sum", op_type="GET_META") > 0.1
    expected = {"PUT_DATA": 1, "GET_DATA": 1, "CLEAR_DATA": 1}
    wait_until(lambda: scrape(endpoint).by("op_type", "tq_storage_request_ops") == expected)


def test_the_end_of_a_stream_is_no_failure(train, endpoint):
    train.put({"x": [1, 2]})
    train.seal()
    assert len(list(train.stream("update", ["x"], 1))) == 2
    assert scrape(endpoint).value("tq_controller_request_errors_total", op_type="GET_META") == 0


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_bytes_are_counted_by_transport(connect, endpoint, monkeypatch, transport):
    monkeypatch.setenv("HEADRACE_TRANSPORT", "tcp" if transport == "tcp" else "auto")
    train = connect().partition("train")
    train.put({"x": [bytes(4096) for _ in KEYS]}, KEYS)
    train.get(["a"])
    name = "headrace_unit_transferred_bytes_total"
    wait_until(lambda: scrape(endpoint).value(name, transport=transport, direction="read") == 4096)
    page = scrape(endpoint)
    assert page.value(name, transport=transport, direction="write") == 4 * 4096
    assert sum(sample.value for sample in page.matching(name)) == 5 * 4096
    assert page.value("headrace_unit_used_bytes", tier="memory") >= 4 * 4096
    assert page.by("tier", "headrace_unit_capacity_bytes") == {"memory": 16 * MIB}


def test_bytes_are_counted_by_tier(tmp_path):
    with (
        headrace.serve("8MiB", spill_dir=tmp_path, disk="64MiB") as server,
        headrace.connect(server.address) as client,
        exporting(server.address) as endpoint,
    ):
        train = client.partition("train")
        for key in KEYS:
            train.put({"x": [bytes(4 * MIB)]}, [key])
        # Spills run in parallel, and end once a quarter of the memory is free.
        wait_until(lambda: scrape(endpoint).value("tq_storage_ssd_active_bytes") == 10 * MIB)
        train.get(["a"])
        page = scrape(endpoint)
        [unit] = measured_units(server.address)
    assert page.by("tier", "headrace_unit_capacity_bytes") == {"memory": 8 * MIB, "disk": 64 * MIB}
    assert page.value("tq_storage_ssd_offload_enabled") == 1
    spilled = page.value("tq_storage_ssd_active_bytes")
    assert 8 * MIB <= spilled <= 4 * MIB * page.value("tq_storage_ssd_active_values")
    assert spilled <= page.value("headrace_unit_used_bytes", tier="disk")
    moved = page.by("direction", "headrace_unit_disk_bytes_total")
    assert (moved["write"] >= spilled, moved["read"]) == (True, 4 * MIB)
    assert unit["disk_read_bytes"] == moved["read"]
    assert 8 * MIB <= unit["spilled_bytes"] <= unit["disk_used_bytes"] <= unit["disk_budget_bytes"] == 64 * MIB


def test_waits_and_redeliveries(train, endpoint):
    taking = in_background(train.take, "update", ["x"], 2, timeout=PATIENCE)
    wait_until(lambda: scrape(endpoint).by("task_name", "headrace_task_starved_seconds").get("update", 0) > 0.05)
    page = scrape(endpoint)
    assert (page.value("headrace_task_waiting_requests"), page.value("tq_partitions_total")) == (1, 0)
    train.put({"x": [1, 2]})
    with pytest.raises(ZeroDivisionError), taking.result(PATIENCE):
        raise ZeroDivisionError
    train.take("update", ["x"], 2).acknowledge()
    page = scrape(endpoint)
    assert page.value("headrace_task_wait_seconds_total") > 0.05
    names = ["waiting_requests", "starved_seconds", "redelivered_rows_total", "consumed_rows_total"]
    assert [page.value(f"headrace_task_{name}") for name in names] == [0, 0, 2, 2]


def test_a_removed_partition_leaves_no_series(train, connect, endpoint):
    for partition in [train, connect().partition("other")]:
        partition.put({"x": [1]})
        partition.take("update", ["x"], 1).acknowledge()
    train.remove()
    assert {sample.labels.get("partition_id") for sample in scrape(endpoint).samples} == {None, "other"}


@pytest.mark.parametrize("name", ['a"} 1\nforged{b="\\', "\\n", "训练\r\x1b[2J", "all", ""])
def test_names_stay_text_in_labels(connect, endpoint, name):
    partition = connect().partition(name)
    partition.put({name: [1]})
    partition.take(name, [name], 1).acknowledge()
    page = scrape(endpoint)
    assert page.value("tq_partition_consumption_progress", partition_id=name, task_name=name) == 1
    assert page.value("headrace_field_rows", partition_id=name, field=name) == 1
    assert all(family.startswith(("tq_", "headrace_")) for family in page.families)


def test_a_silent_unit_is_marked_and_a_dead_one_leaves_lost_cells(processes):
    controller, [first] = start_cluster(processes, units=1, memory=16 * MIB)
    with headrace.connect(controller.address) as client, exporting(controller.address) as endpoint:
        train = client.partition("train")
        train.put({"x": [1, 2], "y": [3, 4]}, ["a", "b"])
        processes.serve("--join", controller.address, "--memory", "16M")
        pause_process(first.pid)
        page = scrape(endpoint, silent=["1"])
        assert page.by("storage_unit_id", "headrace_unit_up") == {"1": 0, "2": 1}
        assert list(page.by("storage_unit_id", "headrace_unit_used_bytes")) == ["2"]

        first.crash()
        wait_until(lambda: scrape(endpoint).value("headrace_units_lost_total") == 1)
        assert scrape(endpoint).value("headrace_partition_lost_cells") == 4
        train.put({"x": [5]}, ["a"])
        train.clear(["b"])
        assert scrape(endpoint).value("headrace_partition_lost_cells") == 1


def test_the_token_is_used_and_not_shown(monkeypatch):
    monkeypatch.setenv("HEADRACE_TRANSPORT", "tcp")
    with headrace.serve("16M", token="open-sesame") as server:
        with pytest.raises(headrace.AuthenticationError), exporting(server.address, "wrong"):
            pass
        with exporting(server.address, "open-sesame") as endpoint:
            assert "sesame" not in fetch(endpoint)
            assert scrape(endpoint).value("headrace_unit_up") == 1
