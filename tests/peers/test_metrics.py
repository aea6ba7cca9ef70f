"""After the same run, Headrace exports what the original does."""

import sys
import tempfile

import pytest

import headrace
import transfer_queue as tq
from peers import metrics_scenario as scenario
from peers.isolation import LAUNCHER, execute
from support.metrics import Page, exporting, scrape

pytestmark = pytest.mark.timeout(900)

ACCEPT_PROBE = ("tq_storage_accept_queue_", "tq_storage_socket_drops", "tq_storage_listen_")
# Not `tq_global_index_allocated_total`, in which the original leaves out the ids that it has reused.
SAME_VALUES = [
    "tq_partitions_total",
    "tq_partition_samples_total",
    "tq_partition_production_progress",
    "tq_partition_consumption_progress",
    "tq_storage_capacity_total",
    "tq_storage_active_keys_total",
    "tq_storage_utilization_ratio",
    "tq_storage_ssd_offload_enabled",
]


@pytest.fixture(scope="module")
def theirs(original, tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    with tempfile.TemporaryDirectory(prefix="", ignore_cleanup_errors=True) as scratch:
        command = [sys.executable, LAUNCHER, scenario.__file__, str(folder / "page")]
        variables = {"RAY_raylet_start_wait_time_s": "120", "TQ_METRICS_COLLECT_INTERVAL": "1"}
        status = execute(command, scratch, folder / "log", 600, PYTHONPATH=str(original), **variables)
    assert status == 0, (folder / "log").read_text()
    return Page((folder / "page").read_text())


@pytest.fixture(scope="module")
def ours():
    with (
        headrace.serve("64MiB") as server,
        exporting(server.address) as endpoint,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("HEADRACE_ADDRESS", server.address)
        tq.init({"backend": scenario.STORAGE})
        try:
            scenario.play()
            return scrape(endpoint)
        finally:
            tq.close()


def forms(page):
    """The type of each of TransferQueue's metrics, and the names and labels of its samples."""
    return {
        name: (family.type, {(sample.name, *sorted(sample.labels)) for sample in family.samples})
        for name, family in page.families.items()
        if name.startswith("tq_") and not name.startswith(ACCEPT_PROBE) and not name.endswith("_created")
    }


def label_values(page, name, label):
    return {sample.labels[label] for sample in page.matching(name)}


def test_names_types_and_labels(ours, theirs):
    expected = forms(theirs)
    # It has a series only once a request has failed.
    expected["tq_controller_request_errors"][1].add(("tq_controller_request_errors_total", "op_type"))
    assert forms(ours) == expected


def test_buckets_and_operations(ours, theirs):
    buckets, requests = "tq_controller_request_duration_seconds_bucket", "tq_controller_request_total"
    assert label_values(ours, buckets, "le") == label_values(theirs, buckets, "le")
    assert label_values(ours, "tq_storage_request_ops", "op_type") == {"PUT_DATA", "GET_DATA", "CLEAR_DATA"}
    missing = label_values(theirs, requests, "op_type") - label_values(ours, requests, "op_type")
    assert missing == {"MARK_CLEARING", "GET_PARTITION_META"}


@pytest.mark.parametrize("name", SAME_VALUES)
def test_values(ours, theirs, name):
    def values(page):
        return {(it.labels.get("partition_id"), it.labels.get("task_name")): it.value for it in page.matching(name)}

    assert values(ours) == values(theirs) != {}
