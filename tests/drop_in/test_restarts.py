"""A server without Ray that is restarted under a job."""

import pytest

import headrace
import transfer_queue as tq
from support.batches import batch, fetch
from support.waiting import wait_until


class Newest(tq.BaseSampler):
    def sample(self, ready_indexes, batch_size, **_):
        return ready_indexes[-batch_size:], ready_indexes[-batch_size:]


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
        # A sampler that is hosted adds its state to a checkpoint.
        wait_until(
            lambda: other.save_checkpoint(tmp_path / "probe") or b"\x80\x05" in (tmp_path / "probe").read_bytes()
        )
        other.load_checkpoint(tmp_path / "saved" / "simple_storage" / "checkpoint.headrace")
    assert fetch(tq.get_client(), 2) == [2, 3]
