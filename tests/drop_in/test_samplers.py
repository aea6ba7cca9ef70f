"""Samplers in a deployment."""

import threading

import pytest

import transfer_queue as tq
from support.batches import batch, fetch
from support.waiting import PATIENCE, in_background


@pytest.fixture(params=["in the controller", "subclassed"])
def start_built_in(request, start):
    def start_built_in(kind, *arguments):
        kind = type("Subclass", (kind,), {}) if request.param == "subclassed" else kind
        return start(sampler=kind(*arguments), polling_mode=True)

    return start_built_in


def fetch_as(client, size, rank, batch_index):
    return fetch(client, size, dp_rank=rank, batch_index=batch_index, task_name="update", partition_id="train")


def test_groups_that_become_ready_out_of_order_never_mix(start_built_in):
    client = start_built_in(tq.GRPOGroupNSampler, 4)
    client.put(batch(other=[0]), partition_id="train")
    rows = client.get_meta(["x"], 8, "train", mode="insert")
    client.put(batch(x=[2, 3, 4, 5]), rows[2:6])
    assert fetch(client, 4) == []
    client.put(batch(x=[6, 7]), rows[6:])
    assert fetch(client, 4) == [4, 5, 6, 7]
    with pytest.raises(RuntimeError, match="must be a multiple of n_samples_per_prompt"):
        fetch(client, 1)


def test_a_direct_call_groups_by_adjacency():
    assert tq.GRPOGroupNSampler(4)([0, 2, 3, 4, 5], 4) == ([2, 3, 4, 5], [2, 3, 4, 5])


def test_the_processes_of_a_rank_get_the_same_rows_until_the_partition_is_cleared(start_built_in):
    client = start_built_in(tq.RankAwareSampler)
    client.put(batch(x=[0, 1, 2, 3]), partition_id="train")
    assert [fetch_as(client, 2, rank, 0) for rank in (1, 0, 1, 0, 2)] == [[0, 1], [2, 3], [0, 1], [2, 3], []]
    client.clear_partition("train")
    client.put(batch(x=[4, 5]), partition_id="train")
    assert fetch_as(client, 2, 0, 0) == [4, 5]


def test_shares_are_balanced_and_a_fast_rank_takes_none_of_a_slow_one(start_built_in):
    client = start_built_in(tq.SeqlenBalancedSampler, 1, 2)
    lengths = [1, 2, 8, 9, 10, 20, 80, 90]
    tq.kv_batch_put(list("abcdefgh"), "train", batch(x=lengths), [{"total_lengths": it} for it in lengths])
    shares = [fetch_as(client, 2, rank, batch_index) for rank in (0, 1) for batch_index in (0, 1)]
    assert [sum(share) for share in shares] == [10, 100, 10, 100]
    assert sorted(length for share in shares for length in share) == lengths


def test_a_sampler_keeps_its_state_and_may_consume_less_than_it_gives(start):
    class Twice(tq.BaseSampler):
        calls = 0

        def sample(self, ready_indexes, batch_size, **_):
            self.calls += 1
            return ready_indexes[:1] * 2, [] if self.calls % 2 else ready_indexes[:1]

    client = start(sampler=Twice, polling_mode=True)
    client.put(batch(x=[1, 2]), partition_id="train")
    assert [fetch(client, 1) for _ in range(5)] == [[1, 1], [1, 1], [2, 2], [2, 2], []]


def test_a_sampler_sees_the_partition_and_the_sampling_config(start):
    seen = []

    class ByKey(tq.BaseSampler):
        def sample(self, ready_indexes, batch_size, partition, **config):
            seen.extend([config, partition.get_custom_meta(ready_indexes), partition.production_status.tolist()])
            return [partition.keys_mapping[config["key"]]], []

    client = start(sampler=ByKey())
    tq.kv_batch_put(["a", "b"], "train", batch(x=[1, 2]), [{"n": 1}, {}])
    assert fetch(client, 1, key="b") == [2]
    assert seen == [{"key": "b"}, {0: {"n": 1}}, [[1], [1]]]


class Scripted(tq.BaseSampler):
    """Takes the oldest rows, after whatever the request names."""

    def __init__(self):
        super().__init__()
        self.is_stalled, self.may_go_on = threading.Event(), threading.Event()

    def __deepcopy__(self, memo):
        return self

    def sample(self, ready_indexes, batch_size, fault=None, **_):
        if fault == "stall":
            self.is_stalled.set()
            self.may_go_on.wait(PATIENCE)
        if fault == "raise":
            raise LookupError("no luck")
        chosen = {"unknown row": [999], "no rows": [], "no list": None}.get(fault, ready_indexes[:batch_size])
        return chosen, ready_indexes[:batch_size]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("raise", "LookupError: no luck"), ("unknown row", "999"), ("no rows", "no rows"), ("no list", "TypeError")],
)
def test_a_sampler_that_fails_fails_only_its_own_request(start, fault, cause):
    client = start(sampler=Scripted())
    client.put(batch(x=[1]), partition_id="train")
    with pytest.raises(RuntimeError, match=cause):
        fetch(client, 1, fault=fault)
    assert fetch(client, 1) == [1]


def test_a_sampler_that_stalls_fails_only_its_own_request(monkeypatch, start):
    sampler = Scripted()
    # Each call gets half of this, which has to do for the prompt ones on a busy machine.
    monkeypatch.setenv("TQ_CONTROLLER_GET_METADATA_TIMEOUT", "10")
    client = start(sampler=sampler)
    # The limit on one call of the sampler is set; the fetches may wait for longer.
    monkeypatch.setenv("TQ_CONTROLLER_GET_METADATA_TIMEOUT", str(PATIENCE))
    client.put(batch(x=[1]), partition_id="train")
    stalled = in_background(fetch, client, 1, fault="stall")
    assert sampler.is_stalled.wait(PATIENCE)
    client.put(batch(x=[2]), partition_id="train")
    assert fetch(client, 1) == [1]
    with pytest.raises(RuntimeError, match="the sampler gave no answer"):
        stalled.result(PATIENCE)
    sampler.may_go_on.set()
    assert fetch(client, 1) == [2]


@pytest.mark.parametrize(("sampler", "error"), [("Unknown", ValueError), (object, TypeError)])
def test_a_bad_sampler_is_refused(start, sampler, error):
    with pytest.raises(error, match="sampler"):
        start(sampler=sampler)
