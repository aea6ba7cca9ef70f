"""`ssd_offload` and `metrics` without Ray."""

import sys

import pytest

import transfer_queue as tq
from support.metrics import scrape
from support.offload import check_offload


@pytest.fixture(autouse=True)
def without_ray(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    yield
    tq.close()


def offloading(**settings):
    return {"backend": {"SimpleStorage": {"ssd_offload": {"enabled": True, **settings}}}}


def test_large_cells_are_spilled_and_close_leaves_the_folder_empty(tmp_path):
    tq.init(offloading(path=str(tmp_path), disk="64MiB", glibc_mmap_threshold_bytes=None))
    check_offload(tmp_path)


@pytest.mark.parametrize(
    ("name", "value"),
    [("threshold_bytes", 0), ("threshold_bytes", None), ("glibc_mmap_threshold_bytes", -1), ("disk", "x"), ("path", 7)],
)
def test_a_bad_setting_is_refused_by_name(tmp_path, name, value):
    with pytest.raises(ValueError, match=name):
        tq.init(offloading(**{"path": str(tmp_path), name: value}))


def test_metrics_are_served_only_if_enabled_and_until_close():
    tq.init()
    assert tq.get_metrics_endpoint() is None
    tq.close()
    with pytest.raises(ValueError, match=r"metrics\.port"):
        tq.init({"metrics": {"enabled": True, "port": 70000}})

    endpoint = tq.init({"metrics": {"enabled": True}}).metrics.endpoint
    tq.kv_put("a", "train", {"x": 1})
    assert tq.get_metrics_endpoint() == endpoint
    assert scrape(endpoint).value("tq_partition_samples_total", partition_id="train") == 1
    tq.close()
    assert tq.get_metrics_endpoint() is None
    with pytest.raises(OSError, match="refused"):
        scrape(endpoint)
