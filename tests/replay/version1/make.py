"""Made `everything.trace`, a recording in format version 1. That file must never change."""

import contextlib
import os
from pathlib import Path

import torch
from tensordict import TensorDict

import headrace
import transfer_queue as tq


def use_native_api() -> None:
    with headrace.connect() as client:
        train = client.partition("train")
        train.set_lifetime(tasks=["update"])
        train.put({"text": ["a", "bb", "ccc"]}, keys=["a", "b", "c"], tags=[{"step": 1}] * 3, groups=[0, 0, 1])
        train.get(["c"])
        train.changes()
        train.incomplete_groups(2)
        with train.take("update", ["text"], rows=2) as batch:
            batch.put({"reward": torch.ones(2)})
        with contextlib.suppress(headrace.DeadlineError):
            train.take("update", ["text"], rows=2, timeout=0)
        train.list_set_aside("update")
        train.clear(where={"step": 1})
        train.seal()


def use_transfer_queue() -> None:
    tq.init()
    client = tq.get_client()
    client.put(TensorDict({"ids": torch.arange(8).view(2, 4)}, batch_size=[2]), partition_id="rollout")
    meta = client.get_meta(["ids"], 2, "rollout", task_name="reward")
    client.get_data(meta)
    meta.update_custom_meta([{"score": 1}] * 2)
    client.set_custom_meta(meta)
    client.get_meta(["ids"], 2, "rollout", mode="force_fetch")
    client.get_consumption_status("reward", "rollout")
    client.reset_consumption("rollout", "reward")
    tq.kv_list()
    client.clear_samples(meta)
    client.clear_partition("rollout")
    tq.close()


if __name__ == "__main__":
    with headrace.serve("16MiB") as server:
        os.environ["HEADRACE_ADDRESS"] = server.address
        os.environ["HEADRACE_TRACE"] = str(Path(__file__).with_name("everything.trace"))
        use_native_api()
        use_transfer_queue()
