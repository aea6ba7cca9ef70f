"""Random calls of the built-in samplers, directly and inside the controller."""

from types import SimpleNamespace

import ray
import torch
from tensordict import TensorDict

import transfer_queue as tq
from peers.differential import differences
from transfer_queue.sampler.seqlen_balanced_sampler import get_seqlen_balanced_partitions


def _any_sampler(random):
    """With its group size and its number of ranks."""
    size, ranks = random.randint(1, 3), random.randint(1, 3)
    samplers = [tq.GRPOGroupNSampler(size), tq.SeqlenBalancedSampler(size, ranks), tq.RankAwareSampler()]
    return random.choice([*samplers, *samplers, tq.SequentialSampler()]), size, ranks


def _config(partition, rank, batch_index):
    return {"partition_id": partition, "task_name": "update", "dp_rank": rank, "batch_index": batch_index}


def balance(_name, random, transcript):
    for _ in range(40):
        # Few distinct weights make many ties.
        weights = [random.randrange(random.choice([2, 4, 1000])) for _ in range(random.randint(1, 16))]
        transcript.call(get_seqlen_balanced_partitions, weights, random.randint(1, 4), random.random() < 0.5)


def sample_directly(name, random, transcript):
    sampler, size, ranks = _any_sampler(random)
    tags = {index: {"total_lengths": random.randrange(4)} for index in range(40) if random.random() < 0.9}
    partition = SimpleNamespace(get_custom_meta=lambda indexes: {it: tags[it] for it in indexes if it in tags})
    options = random.choice([{}, {"partition": partition}])

    def sample(ready, batch_size, config):
        return sampler(ready, batch_size, **config, **options)

    for _ in range(8):
        ready = [index for index in range(random.randrange(40)) if random.random() < 0.85]
        ready = random.sample(ready, len(ready)) if random.random() < 0.2 else ready
        batch_size, batch_index = random.choice([size, 2 * size, 3 * size, 5]), random.randrange(5)
        for rank in [*differences.every_rank(random, ranks), differences.extra_rank(random, sampler, ranks)]:
            transcript.call(sample, ready, batch_size, _config(name, rank, batch_index))
            transcript.call(sampler.has_cached_result, name, "update", _config(name, rank, random.randrange(5)))
        if random.random() < 0.2:
            transcript.call(sampler.clear_cache, name)
    transcript.call(sampler.save_checkpoint, shown=lambda state: differences.without_empty_dicts(state["_states"]))


def sample_in_controller(name, random, transcript):
    sampler, size, ranks = _any_sampler(random)
    ray.get(ray.get_actor("TransferQueueController", namespace="transfer_queue").register_sampler.remote(sampler))
    client, batch_index = tq.get_client(), 0
    reserved = differences.new_rows_max(name)
    client.put(TensorDict({"other": torch.zeros(reserved)}, [reserved]), partition_id=name)
    for _ in range(6):
        count = differences.whole_groups(random, size)
        meta = transcript.call(client.put, TensorDict({"x": torch.zeros(count)}, [count]), partition_id=name)
        meta.update_custom_meta([{"total_lengths": random.randrange(4)} for _ in range(count)])
        client.set_custom_meta(meta)
        batch_size, batch_index = size * random.randint(1, 2), batch_index + (random.random() < 0.8)
        for rank in [*differences.every_rank(random, ranks), differences.valid_rank(random, ranks)]:
            transcript.call(
                client.get_meta, ["x"], batch_size, name, "fetch", "update", _config(name, rank, batch_index)
            )
        transcript.call(client.get_consumption_status, "update", name, shown=lambda status: status[1])
