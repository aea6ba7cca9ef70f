"""`TensorDict`s for the tests of `transfer_queue`."""

import torch
from tensordict import NonTensorData, NonTensorStack, TensorDict


def batch(**columns):
    """A list of numbers becomes a tensor."""
    first = next(iter(columns.values()))
    return TensorDict(columns, batch_size=[first.size(0) if isinstance(first, torch.Tensor) else len(first)])


def objects(*rows):
    return NonTensorStack(*map(NonTensorData, rows))


def fetch(client, size, partition="train", fields=("x",), task="update", **config):
    """The values of `x` in the next batch."""
    meta = client.get_meta(list(fields), size, partition, task_name=task, sampling_config=config)
    return client.get_data(meta)["x"].tolist() if meta else []


def fetch_for_rank(client, batch_index, rank=0):
    """The values of `x` in a batch of two, which a rank-aware sampler keeps."""
    return fetch(client, 2, task_name="update", partition_id="train", dp_rank=rank, batch_index=batch_index)
