"""What `status`, `top` and the metrics say of a deployment with a data folder, and through its restarts."""

import re
import resource

import pytest

import headrace
from observe.terminal import Terminal
from support.deployments import MIB, status
from support.metrics import exporting, scrape, try_scrape
from support.processes import run_command
from support.waiting import PATIENCE, in_background, wait_until
from support.watching import top, watch


@pytest.fixture
def address(tmp_path):
    with headrace.serve("4MiB", data_dir=tmp_path, disk="16MiB") as server:
        yield server.address


def test_memory_is_a_cache_and_only_the_folder_can_be_full(address, train, endpoint):
    for _ in range(6):
        train.put({"x": [bytes(2 * MIB)]})
    assert top(address)["bottleneck"] is None
    assert re.search(r"12.0 MiB of 16.0 MiB in its data folder, .* cached", watch("status", address))
    assert re.search(r"cached +12.0 MiB / 16.0 MiB", watch("top", address, "--interval", "0.05"))
    page = scrape(endpoint)
    assert (page.value("headrace_unit_durable"), page.value("headrace_journal_disk_full")) == (1, 0)
    assert page.value("tq_storage_request_ops", op_type="PERSIST") == 6

    train.put({"x": [bytes(2 * MIB)]})
    waiting = in_background(train.put, {"x": [bytes(3 * MIB)]}, timeout=PATIENCE)
    found = wait_until(lambda: top(address)["bottleneck"])
    assert found["kind"] == "full_store"
    assert "room in the data folder's budget" in found["reason"]
    train.remove()
    waiting.result(PATIENCE)


def test_the_waits_for_the_disk_are_an_operation(address, train):
    # On a slow disk, a window may pass in which no put ends.
    watching = in_background(wait_until, lambda: top(address, 0.2)["operations"].get("PERSIST"))
    wait_until(lambda: train.put({"x": [bytes(MIB // 4)]}, ["key"]) or watching.done())
    persist = watching.result()
    assert min(persist["succeeded_per_second"], persist["mean_seconds"]) > 0


def test_a_failing_disk_and_then_an_absent_unit(processes, tmp_path):
    controller = processes.serve("--controller-only", "--data-dir", tmp_path)
    join = ["--join", controller.address, "--data-dir", tmp_path, "--memory", "4MiB"]
    unit, address = processes.serve(*join), controller.address
    with headrace.connect(address) as client, exporting(address) as endpoint:
        train = client.partition("train")
        train.put({"x": [1]})
        resource.prlimit(unit.pid, resource.RLIMIT_FSIZE, (MIB, resource.RLIM_INFINITY))
        waiting = in_background(train.put, {"x": [2]}, timeout=PATIENCE)
        found = wait_until(lambda: top(address)["bottleneck"])
        assert (found["kind"], found["unit"]) == ("disk", 1)

        unit.crash()
        wait_until(lambda: scrape(endpoint).value("headrace_units_awaited") == 1)
        assert "unit 1: away" in run_command("status", address).stdout
        report = top(address)
        assert (report["bottleneck"]["kind"], report["awaited_units"]) == ("silent_unit", [1])

        processes.serve(*join)
        waiting.result(PATIENCE)
        wait_until(lambda: scrape(endpoint).value("headrace_units_awaited") == 0)
        report = status(address)
        assert ([(unit["id"], unit["durable"]) for unit in report["units"]], report["awaited_units"]) == (
            [(2, True)],
            [],
        )


def test_a_journal_without_room(processes, tmp_path):
    controller = processes.serve("--controller-only", "--data-dir", tmp_path)
    with headrace.connect(controller.address) as client, exporting(controller.address) as endpoint:
        train = client.partition("train")
        train.put(keys=["first"])
        limits = resource.prlimit(controller.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(controller.pid, resource.RLIMIT_FSIZE, (MIB // 2, limits[1]))
        tags = [{"pad": bytes(MIB // 32)}]
        waiting = in_background(lambda: [train.put(tags=tags, timeout=PATIENCE) for _ in range(16)])
        wait_until(lambda: scrape(endpoint).value("headrace_journal_disk_full"))
        found = top(controller.address)["bottleneck"]
        assert found["kind"] == "full_store"
        assert "The journal's disk has room only for takes and clears" in found["reason"]
        resource.prlimit(controller.pid, resource.RLIMIT_FSIZE, limits)
        waiting.result(PATIENCE)


def test_watchers_tell_of_an_outage_and_go_on_after_it(processes, tmp_path):
    options = ["--data-dir", tmp_path, "--memory", "4MiB"]
    server = processes.serve(*options)
    with headrace.connect(server.address) as client:
        client.partition("train").put({"x": [1, 2]})
    with exporting(server.address) as endpoint, Terminal(server.address) as terminal:
        terminal.expect(b"cached")
        server.crash()
        terminal.expect(b"trying again")
        assert try_scrape(endpoint) is None
        assert run_command("status", server.address).returncode == 1

        processes.serve(*options, listen=server.address)
        terminal.expect(b"cached")
        page = scrape(endpoint)
    assert page.value("headrace_partition_rows") == 2
    assert page.by("storage_unit_id", "tq_storage_active_keys_total") == {"2": 2}
