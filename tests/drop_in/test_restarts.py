"""A server without Ray that is restarted under a job."""

import pytest

import headrace
import transfer_queue as tq
from support.batches import batch, fetch
from support.waiting import wait_until


class Newest(tq.BaseSampler):
    def sample(self, ready_indexes, batch_size, **_):
        return ready_indexes[-batch_size:], ready_indexes[-batch_size:]


class Own(tq.RankAwareSampler):
    pass


def fetch_for_rank(batch_index):
    config = {"task_name": "update", "partition_id": "train", "dp_rank": 0, "batch_index": batch_index}
    return tq.get_client().get_meta(["x"], 2, "train", "fetch", "update", config).global_indexes


def wait_for_sampler(client, probe):
    """One that is hosted adds its state to a checkpoint."""
    wait_until(lambda: client.save_checkpoint(probe) or b"_states" in probe.read_bytes())


@pytest.fixture
def restarted(processes, monkeypatch, tmp_path):
    """Its address, after the job has saved four rows."""
    server = processes.serve("--memory", "16M")
    monkeypatch.setenv("HEADRACE_ADDRESS", server.address)
    tq.init({"controller": {"sampler": Newest, "polling_mode": True}})
    tq.get_client().put(batch(x=[0, 1, 2, 3]), partition_id="train")
    tq.save_checkpoint(tmp_path / "saved")
    server.crash()
    processes.serve("--memory", "16M", listen=server.address)
    yield server.address
    tq.close()


def test_it_has_its_sampler_and_mode_again_after_a_load(restarted, tmp_path):
    with pytest.raises(headrace.UnavailableError, match="has restarted"):
        tq.kv_list()
    tq.load_checkpoint(tmp_path / "saved")
    client = tq.get_client()
    assert [fetch(client, 2), fetch(client, 2)] == [[2, 3], [0, 1]]
    assert len(client.get_meta(["x"], 2, "train", task_name="update")) == 0


def test_also_if_another_client_loads(restarted, tmp_path):
    with headrace.connect(restarted) as other:
        wait_for_sampler(other, tmp_path / "probe")
        other.load_checkpoint(tmp_path / "saved" / "simple_storage" / "checkpoint.headrace")
    assert fetch(tq.get_client(), 2) == [2, 3]


def test_a_load_that_comes_before_the_configuration_is_sampled_as_it_was_saved(start, tmp_path, monkeypatch):
    start(sampler=tq.RankAwareSampler).put(batch(x=[0, 1, 2, 3]), partition_id="train")
    first = fetch_for_rank(0)
    tq.save_checkpoint(tmp_path / "saved")
    tq.close()
    with headrace.serve("16M") as unconfigured:
        monkeypatch.setenv("HEADRACE_ADDRESS", unconfigured.address)
        tq.init()
        tq.load_checkpoint(tmp_path / "saved")
        assert fetch_for_rank(0) == first
        tq.close()
        start(sampler=tq.RankAwareSampler)
        assert [fetch_for_rank(0), fetch_for_rank(1)] == [first, [2, 3]]
        tq.close()


def test_a_sampler_forgets_the_batches_of_the_lost_run(processes, monkeypatch, tmp_path):
    server, sampler = processes.serve("--memory", "16M"), Own()
    monkeypatch.setenv("HEADRACE_ADDRESS", server.address)
    tq.init({"controller": {"sampler": sampler}})
    try:
        tq.get_client().put(batch(x=[0, 1]), partition_id="train")
        assert fetch_for_rank(0) == [0, 1]
        server.crash()
        processes.serve("--memory", "16M", listen=server.address)
        with headrace.connect(server.address) as other:
            wait_for_sampler(other, tmp_path / "probe")
        assert sampler.save_checkpoint() == {"_states": {}}
    finally:
        tq.close()
