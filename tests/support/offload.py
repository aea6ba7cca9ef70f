"""Checks of `ssd_offload` that hold for every kind of deployment."""

import torch

import transfer_queue as tq
from support.census import files_under
from support.waiting import wait_until


def spilled_bytes(path):
    return sum(file.st_size for file in files_under(path / "transfer_queue_ssd_offload").values())


def check_offload(path):
    """It closes the deployment."""
    large = torch.arange(1 << 18)
    tq.kv_put("large", "train", {"x": large})
    wait_until(lambda: spilled_bytes(path) >= large.nbytes)
    assert torch.equal(tq.kv_batch_get("large", "train")["x"][0], large)
    tq.close()
    assert list((path / "transfer_queue_ssd_offload").iterdir()) == []
