"""A short run. As a script, it saves the metrics that whichever `transfer_queue` it finds has afterwards."""

import sys
import time
import urllib.request
from pathlib import Path

import torch
from tensordict import TensorDict

import transfer_queue as tq

STORAGE = {"SimpleStorage": {"num_data_storage_units": 1, "total_storage_size": 100}}


def play():
    client, data = tq.get_client(), TensorDict({"ids": torch.arange(8)}, batch_size=[8])
    client.put(data, partition_id="train")
    batch = client.get_meta(["ids"], 2, "train", task_name="update")
    client.get_data(batch)
    client.set_custom_meta(batch)
    client.check_consumption_status("update", "train")
    client.check_production_status(["ids"], "train")
    client.get_meta(["ids"], 4, "train", task_name="reward")
    client.reset_consumption("train", "reward")
    client.put(data, partition_id="gone")
    client.clear_partition("gone")
    tq.kv_batch_put(list("abcdefgh"), "keyed", data)
    tq.kv_put("bare", "keyed", tag={"status": "running"})
    tq.kv_batch_get(["a"], "keyed")
    client.kv_retrieve_keys(client.kv_retrieve_meta("a", "keyed").global_indexes, "keyed")
    tq.kv_clear(["h"], "keyed")
    tq.kv_list()
    client.get_partition_list()


def read_page():
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://{tq.get_metrics_endpoint()}/metrics", timeout=60) as response:
        return response.read()


def await_gauges():
    """The original's pass through timers. Once a partition has come and gone there, all have had a turn."""
    tq.kv_put("bare", "marker", tag={})
    while b'"marker"' not in read_page():
        time.sleep(0.1)
    tq.get_client().clear_partition("marker")
    while b'"marker"' in read_page():
        time.sleep(0.1)


def main(file):
    tq.init({"metrics": {"enabled": True}, "backend": STORAGE})
    play()
    await_gauges()
    file.write_bytes(read_page())
    tq.close()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
