"""`data_dir` without Ray: in this process, and with a server that is killed under the job."""

import os
import signal
import sys
import threading
import time

import pytest

import headrace
import transfer_queue as tq
from support.batches import batch, fetch, fetch_for_rank
from support.child import say, wait_for_test
from support.pausing import pause_process
from support.plug_ins import MemoryManager
from support.proxy import Fault, Proxy
from support.waiting import PATIENCE, in_background, wait_until


@pytest.fixture(autouse=True)
def without_ray(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    yield
    tq.close()


def storing(**block):
    return {"backend": {"SimpleStorage": {"memory": "16MiB", **block}}}


class TestEmbedded:
    def test_a_new_job_finds_rows_consumption_and_kept_batches(self, tmp_path, monkeypatch):
        conf = {"controller": {"sampler": tq.RankAwareSampler, "polling_mode": True}}
        monkeypatch.setenv("HOME", str(tmp_path))
        tq.init(conf | storing(data_dir="~/run", disk="64MiB"))
        tq.kv_put("a", "keyed", {"text": "kept"}, {"step": 7})
        handle = tq.get_client().put(batch(x=[0, 1, 2, 3]), partition_id="train")
        assert fetch_for_rank(tq.get_client(), 0) == [0, 1]
        tq.close()

        monkeypatch.setenv("HEADRACE_DATA_DIR", str(tmp_path / "run"))
        monkeypatch.setenv("TQ_CONTROLLER_GET_METADATA_TIMEOUT", "20")
        tq.init(conf)
        client = tq.get_client()
        assert tq.kv_list("keyed") == {"keyed": {"a": {"step": 7}}}
        assert list(tq.kv_batch_get("a", "keyed")["text"]) == ["kept"]
        assert client.get_data(handle)["x"].tolist() == [0, 1, 2, 3]
        assert [fetch_for_rank(client, index) for index in (1, 0, 2)] == [[2, 3], [0, 1], []]

    def test_a_job_that_was_killed_leaves_its_settings_to_the_next(self, tmp_path, processes):
        conf = storing(data_dir=str(tmp_path))

        def job():
            class Own(tq.SequentialSampler):
                pass

            sys.modules["ray"] = None
            tq.init({"controller": {"sampler": Own}, "backend": {"SimpleStorage": {"data_dir": str(tmp_path)}}})
            tq.get_client().put(batch(x=[1, 2]), partition_id="train")
            say(tq.get_client().get_meta(["x"], 1, "train", task_name="update").global_indexes)
            wait_for_test()

        first = processes.call(job)
        assert first.hear() == [0]
        with pytest.raises(headrace.InvalidInputError, match="in use by another controller"):
            tq.init(conf)
        first.crash()
        assert tq.init(conf | {"controller": {"polling_mode": True}}) is not None
        assert [fetch(tq.get_client(), 1) for _ in range(2)] == [[2], []]

    @pytest.mark.parametrize("is_default", [False, True])
    def test_offloading_beside_it_is_refused(self, tmp_path, monkeypatch, is_default):
        monkeypatch.setenv("HEADRACE_DATA_DIR", str(tmp_path / "run"))
        block = {} if is_default else {"data_dir": tmp_path / "run"}
        with pytest.raises(ValueError, match=f"ssd_offload .* {'HEADRACE_DATA_DIR' if is_default else 'data_dir'}"):
            tq.init(storing(ssd_offload={"enabled": True, "path": str(tmp_path / "ssd")}, **block))
        assert list(tmp_path.iterdir()) == []

    def test_another_backend_refuses_the_setting_and_ignores_the_default(self, tmp_path, monkeypatch):
        monkeypatch.setenv("HEADRACE_DATA_DIR", str(tmp_path / "run"))
        with pytest.raises(ValueError, match=r"data_dir cannot keep .* Memory"):
            tq.init({"backend": {"storage_backend": "Memory", "SimpleStorage": {"data_dir": str(tmp_path / "run")}}})
        tq.init({"backend": {"storage_backend": "Memory"}})
        tq.get_client().put(batch(x=[1]), partition_id="train")
        assert isinstance(tq.get_client().storage_manager, MemoryManager)
        assert list(tmp_path.iterdir()) == []

    @pytest.mark.parametrize("value", ["", 7, True])
    def test_what_is_no_path_is_refused(self, value):
        with pytest.raises(ValueError, match="data_dir"):
            tq.init(storing(data_dir=value))


def test_a_server_without_a_folder_refuses_the_setting(server, tmp_path):
    with pytest.raises(ValueError, match="has no data folder"):
        tq.init(storing(data_dir=str(tmp_path)))


class Server:
    def __init__(self, processes, folder):
        self._serve = lambda listen: processes.serve("--memory", "16M", "--data-dir", folder, listen=listen)
        self._process = self._serve(None)
        self.address = self._process.address

    def kill(self):
        self._process.crash()

    def start(self):
        self._process = self._serve(self.address)

    def restart(self):
        self.kill()
        self.start()


@pytest.fixture
def durable(processes, monkeypatch, tmp_path):
    server = Server(processes, tmp_path / "run")
    monkeypatch.setenv("HEADRACE_ADDRESS", server.address)
    return server


class TestRestarts:
    def test_calls_that_begin_while_the_server_is_away_wait_for_it(self, durable):
        config = tq.init({"controller": {"sampler": tq.RankAwareSampler, "polling_mode": True}})
        client = tq.get_client()
        handle = client.put(batch(x=[0, 1, 2, 3]), partition_id="train")
        dataset = tq.StreamingDataset(config, 2, 1, ["x"], "train", "update", 0, should_check_consumption_status=True)
        durable.kill()
        calls = [
            in_background(tq.init),
            in_background(lambda: client.get_data(handle)["x"].tolist()),
            in_background(fetch, client, 9, task="poll", task_name="poll", dp_rank=0, batch_index=0),
            in_background(lambda: [data["x"].item() for data, _ in tq.StreamingDataLoader(dataset)]),
        ]
        durable.start()
        assert [call.result(PATIENCE) for call in calls] == [None, [0, 1, 2, 3], [], [0, 1, 2, 3]]

    def test_a_fetch_whose_reply_is_lost_gets_its_rows_even_after_the_grace(self, durable, monkeypatch):
        monkeypatch.setenv("HEADRACE_TRANSPORT", "tcp")
        with Proxy(durable.address) as proxy:
            monkeypatch.setenv("HEADRACE_ADDRESS", proxy.address)
            tq.init()
            client = tq.get_client()
            client.put(batch(x=[0, 1]), partition_id="train")
            with proxy.causing(Fault("Fetch", "reply", "both", lambda: setattr(proxy, "refuses", True))):
                fetching = in_background(fetch, client, 1)
                wait_until(lambda: proxy.refuses)
                time.sleep(3)
            proxy.refuses = False
            assert [fetching.result(PATIENCE), fetch(client, 1)] == [[0], [1]]
            tq.close()

    def test_rows_that_a_users_sampler_chose_during_the_kill_go_to_no_other_rank(self, durable):
        has_chosen, may_answer, ranks = threading.Event(), threading.Event(), []

        class Slow(tq.RankAwareSampler):
            def sample(self, ready_indexes, batch_size, **config):
                chosen = super().sample(ready_indexes, batch_size, **config)
                ranks.append(config["dp_rank"])
                if not has_chosen.is_set():
                    has_chosen.set()
                    assert may_answer.wait(PATIENCE)
                return chosen

        config = tq.init({"controller": {"sampler": Slow}})
        client, leaving = tq.get_client(), tq.TransferQueueClient("leaving", config.controller.zmq_info)
        client.put(batch(x=[0, 1, 2, 3]), partition_id="train")
        # Its client goes, so that the other rank is certain to ask first after the restart.
        in_background(fetch_for_rank, leaving, 0)
        assert has_chosen.wait(PATIENCE)
        durable.kill()
        leaving.close()
        durable.start()
        other = in_background(fetch_for_rank, client, 0, 1)
        # Gives the next question time to come while the first call still runs. Nothing that is asserted depends on it.
        time.sleep(1)
        may_answer.set()
        assert [other.result(PATIENCE), fetch_for_rank(client, 0, 0)] == [[2, 3], [0, 1]]
        assert ranks == [0, 1, 0]

    def test_a_rival_does_not_take_the_settings_while_their_owner_is_on_its_way_back(self, durable, processes):
        def own():
            tq.init({"controller": {"sampler": tq.GRPOGroupNSampler(2), "polling_mode": True}})
            say("configured")
            wait_for_test()

        owner = processes.call(own)
        owner.hear()
        pause_process(owner.pid)
        durable.restart()
        conf = {"controller": {"polling_mode": False}}
        rival = in_background(tq.init, conf)
        with pytest.raises(TimeoutError):
            rival.result(0.5)
        os.kill(owner.pid, signal.SIGCONT)
        assert rival.result(PATIENCE) is conf
        assert fetch(tq.get_client(), 2) == []

    def test_neither_close_nor_the_end_of_a_process_waits_for_a_server_that_is_gone(self, durable, processes):
        def job():
            class Own(tq.SequentialSampler):
                pass

            tq.init({"controller": {"sampler": Own}})
            say("attached")
            wait_for_test()
            return "leaving"

        other = processes.call(job)
        other.hear()
        tq.init()
        client = tq.get_client()
        durable.kill()
        waiting, attaching = in_background(client.get_partition_list), in_background(tq.init)
        wait_until(lambda: waiting.running() and attaching.running())
        in_background(tq.close).result(PATIENCE)
        assert isinstance(waiting.exception(PATIENCE), headrace.UnavailableError)
        other.resume()
        assert other.wait(PATIENCE) == 0
        durable.start()
        assert attaching.result(PATIENCE) is None
