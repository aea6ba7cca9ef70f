"""A run that is saved half way. As a script, it saves with whichever `transfer_queue` it finds, and runs on."""

import datetime
import pickle
import sys
from pathlib import Path

import numpy
import torch
from tensordict import NonTensorData, NonTensorStack, TensorDict

import transfer_queue as tq

KEYS = list("abcdef")
SAMPLERS = {"three_units": lambda: tq.SeqlenBalancedSampler(1, 2), "offloaded": tq.RankAwareSampler}


def fetch(rank, batch_index):
    config = {"dp_rank": rank, "batch_index": batch_index, "task_name": "update", "partition_id": "train"}
    return tq.get_client().get_meta(["dense"], 1, "train", task_name="update", sampling_config=config).global_indexes


def first_half():
    moment = datetime.datetime(2020, 1, 2, tzinfo=datetime.timezone.utc)
    objects = [
        "text" * 9,
        b"bytes" * 9,
        {"tensor": torch.ones(3), "scalar": numpy.float32(2), "moment": moment},
        numpy.arange(6).reshape(2, 3),
        numpy.array(["a", 1], object),
        numpy.arange(4).astype("M8[s]"),
    ]
    columns = {
        "dense": torch.arange(48).view(6, 8),
        "scalar": torch.arange(6.0),
        "bfloat16": torch.arange(96).view(6, 16).to(torch.bfloat16),
        "float8": torch.arange(12).view(6, 2).to(torch.float8_e4m3fn),
        "jagged": torch.nested.as_nested_tensor([torch.arange(3 * row) for row in range(6)], layout=torch.jagged),
        "objects": NonTensorStack(*map(NonTensorData, objects)),
    }
    data, client = TensorDict(columns, batch_size=[6]), tq.get_client()
    tq.kv_batch_put(KEYS, "train", data, [{"total_lengths": row + 1, "score": torch.ones(1)} for row in range(6)])
    tq.kv_put("bare", "train", tag={"status": "running"})
    for key in ("cleared", "partial"):
        tq.kv_put(key, "train", {"scalar": torch.tensor(9.0)})
    tq.kv_clear("cleared", "train")
    client.put(data.select("scalar"), partition_id="unkeyed")
    fetch(0, 0)


def second_half():
    """All that it sees."""
    client = tq.get_client()
    unkeyed = client.get_meta(["scalar"], 6, "unkeyed", mode="force_fetch")
    return {
        "partitions": client.get_partition_list(),
        "tags": tq.kv_list(),
        "ids": client.kv_retrieve_meta([*KEYS, "bare", "partial"], "train").global_indexes,
        "values": {
            field: column.tolist() if isinstance(column, NonTensorStack) else [row.clone() for row in column.unbind()]
            for field, column in tq.kv_batch_get(KEYS, "train").exclude("float8").items()
        },
        "float8": [row.float() for row in tq.kv_batch_get(KEYS, "train", "float8")["float8"].unbind()],
        "partial": dict(tq.kv_batch_get("partial", "train").items()),
        "unkeyed": dict(zip(unkeyed.global_indexes, client.get_data(unkeyed)["scalar"].tolist(), strict=True)),
        "consumed": [marks.tolist() for marks in client.get_consumption_status("update", "train")],
        "batches": [fetch(0, 0), fetch(1, 0), fetch(0, 1), fetch(1, 1)],
    }


def main(folder):
    offload = {"enabled": True, "path": str(folder / "ssd"), "threshold_bytes": 16}
    storages = [{"num_data_storage_units": 3}, {"num_data_storage_units": 1, "ssd_offload": offload}]
    for (name, sampler), storage in zip(SAMPLERS.items(), storages, strict=True):
        tq.init({"controller": {"sampler": sampler()}, "backend": {"SimpleStorage": storage}})
        first_half()
        tq.save_checkpoint(folder / name)
        (folder / f"{name}.seen").write_bytes(pickle.dumps(second_half()))
        tq.close()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
