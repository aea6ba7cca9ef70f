"""Deployments without a data folder."""

import gc
import importlib.resources
import json
import os
import re
import signal
import sys

import psutil
import pytest
import ray
import torch
from omegaconf import OmegaConf
from packaging.version import Version

import headrace
import headrace.ray
import transfer_queue as tq
from on_ray.actors import actor, actor_names, kill_process_of
from support.batches import batch, fetch
from support.child import exit_code, fork
from support.metrics import scrape
from support.offload import check_offload, spilled_bytes
from support.waiting import PATIENCE, wait_until
from support.watching import watch
from transfer_queue import interface
from transfer_queue._deployment import on_ray
from transfer_queue.controller import TransferQueueController
from transfer_queue.storage.simple_storage import SimpleStorageUnit
from transfer_queue.utils.common import get_placement_group
from transfer_queue.utils.zmq_utils import ZMQServerInfo, process_zmq_server_info


def test_one_unit_serves_the_node_and_leaves_both_cpus_to_workers_that_attach():
    def work(key):
        attached = tq.init()
        tq.kv_put(key, "train", {"x": key})
        tq.close()
        return attached

    block = {"num_data_storage_units": 8, "required_node_resource": "storage"}
    config = tq.init(OmegaConf.create({"enable": True, "backend": {"SimpleStorage": block}}))
    assert (config.enable, list(config.backend.SimpleStorage.zmq_info)) == (True, ["TransferQueueStorageUnit#0"])
    assert ray.get([ray.remote(num_cpus=2)(work).remote(key) for key in "ab"]) == [None, None]
    assert list(tq.kv_batch_get(["a", "b"], "train")["x"]) == ["a", "b"]


def test_a_clean_end_warns_of_nothing_and_the_actor_hands_on_a_configuration_that_it_has_not_loaded(capfd):
    config = tq.init({"mine": {"size": 3}})
    tq.kv_put("a", "train", {"x": 1})
    stored = ray.get(actor().get_config.remote())
    assert (type(stored), stored.mine) == (type(config), {"size": 3})
    assert not ray.get(actor().__ray_call__.remote(lambda _: "omegaconf" in sys.modules))
    capfd.readouterr()
    tq.close()
    assert "lost storage unit" not in capfd.readouterr().err


def test_an_actor_in_the_configuration_is_handed_on_and_ends_with_its_last_handle():
    helper = ray.remote(num_cpus=0)(type("Helper", (), {"pid": lambda self: os.getpid()})).remote()
    tq.init({"mine": {"helper": helper}})
    pid = ray.get(ray.get(actor().get_config.remote()).mine.helper.pid.remote())
    tq.close()
    del helper
    # It is kept for forked children.
    on_ray._latest_config = None
    wait_until(lambda: (gc.collect(), not psutil.pid_exists(pid))[1])


def test_top_reaches_the_deployment_from_elsewhere_by_the_logged_address_and_the_token(monkeypatch, caplog):
    monkeypatch.setenv("TQ_LOGGING_LEVEL", "INFO")
    monkeypatch.setenv("HEADRACE_TOKEN", "open sesame")
    tq.init()
    tq.kv_put("a", "train", {"x": 1})
    [address] = re.findall(r"headrace top (\S+)", caplog.text)
    assert "sesame" not in caplog.text
    monkeypatch.setenv("HEADRACE_TRANSPORT", "tcp")
    assert "train" in watch("top", address, "--once", "--interval", "0.05")


def test_actors_serve_tensors_without_importing_torch():
    tq.init({"controller": {"sampler": tq.GRPOGroupNSampler(2)}})
    tq.get_client().put(batch(x=[1, 2]), partition_id="train")
    assert fetch(tq.get_client(), 2) == [1, 2]
    for name in actor_names():
        assert ray.get(actor(name).__ray_call__.remote(lambda _: "torch" in sys.modules)) is False


def test_of_two_racing_inits_one_creates_and_the_other_attaches():
    @ray.remote
    class Racer:
        def start(self, key):
            has_created = tq.init() is not None
            tq.kv_put(key, "train", tag={})
            return has_created

        def close(self):
            tq.close()

    racers = [Racer.remote() for _ in range(2)]
    ray.get([racer.close.remote() for racer in racers])
    assert sorted(ray.get([racer.start.remote(key) for racer, key in zip(racers, "ab", strict=True)])) == [False, True]
    assert tq.kv_list() == {"train": {"a": {}, "b": {}}}
    ray.get([racer.close.remote() for racer in racers], timeout=PATIENCE)
    wait_until(lambda: not actor_names())


def kill_controller():
    """`ray.kill` returns before Ray has acted on it."""
    ray.kill(actor())
    wait_until(lambda: "TransferQueueController" not in actor_names())


@pytest.mark.parametrize("end", [tq.close, kill_controller], ids=["close", "kill"])
def test_init_starts_afresh_after_the_deployment_has_ended(end):
    tq.init()
    tq.kv_put("old", "train", {"x": 1})
    stale = tq.get_client().kv_retrieve_meta("old", "train")
    end()
    assert tq.init() is not None
    tq.kv_put("new", "train", {"x": 2})
    assert tq.kv_list() == {"train": {"new": {}}}
    with pytest.raises(tq.StorageKeyNotFoundError):
        tq.get_client().get_data(stale)


def test_a_resource_that_no_node_has_is_refused_and_nothing_starts():
    with pytest.raises(ValueError, match="'absent'"):
        tq.init({"backend": {"SimpleStorage": {"required_node_resource": "absent"}}})
    wait_until(lambda: not actor_names())


def test_actors_and_placement_groups_that_never_start_are_an_error(monkeypatch):
    monkeypatch.setattr("headrace._ray.actors.START_SECONDS_MAX", 0.2)
    with pytest.raises(headrace.DeadlineError, match="no room for 3 actors of 1 CPUs"):
        get_placement_group(3)
    with pytest.raises(headrace.UnavailableError, match="did not answer in time"):
        process_zmq_server_info({0: SimpleStorageUnit.options(num_cpus=3).remote(10)})


def test_a_unit_imports_this_package_only_to_describe_itself():
    [(name, described)] = tq.init().backend.SimpleStorage.zmq_info.items()
    unit = actor(name)
    assert not ray.get(unit.__ray_call__.remote(lambda _: "transfer_queue" in sys.modules))
    assert ray.get(unit.get_zmq_server_info.remote()).to_dict() == described.to_dict()


def test_what_callers_reach_for_beyond_the_api(monkeypatch):
    """The packaged defaults and replaced `options`; detaching by hand; a bare `init` in a forked child."""
    named = []
    for kind in (TransferQueueController, SimpleStorageUnit):
        replaced = kind.options
        monkeypatch.setattr(kind, "options", lambda real=replaced, **it: named.append(it["name"]) or real(**it))
    defaults = OmegaConf.load(importlib.resources.files("transfer_queue") / "config.yaml")
    config = tq.init(defaults)
    assert named == ["TransferQueueController", "TransferQueueStorageUnit#0"]
    assert ray.get(actor().get_config.remote()).controller.zmq_info.id == config.controller.zmq_info.id

    interface._TQ_CLIENT = interface._TQ_CONTROLLER = None
    assert tq.init() is None
    assert exit_code(fork(lambda: (tq.init(), tq.kv_put("a", "train", {"x": torch.ones(4, 2)}), tq.close()))) == 0

    column = tq.kv_batch_get("a", "train")["x"]
    column._ragged_idx = 2
    assert column._ragged_idx == 2
    assert Version(tq.__version__) >= Version("0.1.9")
    assert (
        tq.client.limit_pytorch_auto_parallel_threads is tq.storage.simple_storage.limit_pytorch_auto_parallel_threads
    )


def test_a_sampler_lives_with_the_controller_and_can_be_replaced():
    class Newest(tq.BaseSampler):
        def sample(self, ready_indexes, batch_size, caller, **_):
            assert os.getpid() == caller
            return ready_indexes[-batch_size:], ready_indexes[-batch_size:]

    tq.init({"controller": {"sampler": Newest}})
    client = tq.get_client()
    client.put(batch(x=[1, 2, 3]), partition_id="train")
    kill_process_of(actor())
    assert fetch(client, 1, caller=os.getpid()) == [3]
    ray.get(actor().register_sampler.remote(tq.SequentialSampler))
    assert fetch(client, 1) == [1]
    snapshot = ray.get(actor().get_partition_snapshot.remote("train"))
    assert (snapshot.global_indexes, snapshot.consumption_status["update"].tolist()) == ({0, 1, 2}, [1, 0, 1])


def succeeds_in_fork(function):
    """The alarm ends a child that is stuck in Ray."""

    def run():
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(PATIENCE)
        function()

    return exit_code(fork(run)) == 0


def test_a_forked_child_attaches_again_without_ray_or_is_told_why_not(monkeypatch):
    def refused():
        for call in (tq.init, tq.kv_list):
            tq.close()
            with pytest.raises(headrace.UnavailableError, match="forked child; call init"):
                call()

    tq.init()
    assert succeeds_in_fork(lambda: (tq.close(), tq.init(), tq.close(), tq.kv_put("a", "train", {"x": 1})))
    assert tq.kv_list() == {"train": {"a": {}}}
    monkeypatch.setattr("transfer_queue._deployment.on_ray._latest_config", None)
    assert succeeds_in_fork(refused)


def test_an_init_that_cannot_attach_again_does_not_end_the_deployment(monkeypatch):
    def fail(*_):
        raise headrace.UnavailableError("the backend is busy")

    tq.init()
    tq.kv_put("a", "train", {"x": 1})
    interface._TQ_CLIENT = interface._TQ_CONTROLLER = None
    with monkeypatch.context() as patch:
        patch.setattr(tq.TransferQueueClient, "initialize_storage_manager", fail)
        with pytest.raises(headrace.UnavailableError, match="busy"):
            tq.init()
    assert tq.init() is None
    assert tq.kv_list() == {"train": {"a": {}}}


def test_a_restarted_controller_has_its_configuration_sampler_metrics_and_units(tmp_path):
    class Newest(tq.BaseSampler):
        def sample(self, ready_indexes, batch_size, **_):
            return ready_indexes[-batch_size:], ready_indexes[-batch_size:]

    config = tq.init({"metrics": {"enabled": True}, "backend": {"SimpleStorage": {"total_storage_size": 3}}})
    ray.get(actor().register_sampler.remote(Newest))
    client = tq.get_client()
    client.put(batch(x=[1, 2, 3]), partition_id="train")
    tq.save_checkpoint(tmp_path / "saved")

    # The rows outlast the actor's process, and only a failure of the server itself costs them.
    kill_process_of(actor())
    pid = ray.get(actor().__ray_call__.remote(lambda it: it.get_config() and os.getpid()))
    assert fetch(client, 1) == [3]
    [fleet] = [it for it in gc.get_objects() if type(it) is headrace._ray.Fleet and it.controller == actor()]
    fleet._resident._server.stop()
    wait_until(lambda: not psutil.pid_exists(pid))
    # A new client would cost a backend the values that the old one holds.
    assert tq.init() is None
    assert tq.get_client() is client
    assert ray.get(actor().get_config.remote()).controller.zmq_info.id == config.controller.zmq_info.id
    with pytest.raises(headrace.UnavailableError, match="has restarted"):
        client.get_partition_list()
    wait_until(lambda: client._native.units().wait())
    tq.load_checkpoint(tmp_path / "saved")
    assert fetch(client, 1) == [3]
    with pytest.raises(headrace.StoreFullError):
        client.put(batch(x=[4]), partition_id="train")
    assert ray.get(actor().start_metrics.remote()) == tq.get_metrics_endpoint() == config.metrics.endpoint
    assert scrape(config.metrics.endpoint).value("tq_partition_samples_total", partition_id="train") == 3
    assert ray.get(ray.remote(lambda: tq.get_metrics_endpoint()).remote()) == config.metrics.endpoint


def test_the_units_end_when_the_controller_is_ended_by_hand():
    tq.init()
    ray.kill(actor())
    wait_until(lambda: not actor_names())


def test_ssd_offload_spills_large_cells_and_close_leaves_its_folder_empty(tmp_path):
    tq.init({"backend": {"SimpleStorage": {"ssd_offload": {"enabled": True, "path": str(tmp_path)}}}})
    check_offload(tmp_path)


class TestNativeLauncher:
    def test_tasks_connect_by_name_and_no_cpu_or_torch_is_taken(self):
        def work(key):
            with headrace.ray.connect("named") as client:
                client.partition("train").put({"x": [key]}, [key])

        with headrace.ray.start("named", memory="8MiB", metrics="127.0.0.1:0") as deployment:
            ray.get([ray.remote(num_cpus=2)(work).remote(key) for key in "ab"])
            with headrace.ray.connect("named") as client:
                assert client.partition("train").get(["a", "b"]) == {"x": ["a", "b"]}
            assert scrape(deployment.metrics_address).value("tq_partition_samples_total", partition_id="train") == 2
            assert actor_names() == ["named/controller", "named/unit#0"]
            for name in actor_names():
                has_torch = ray.get_actor(name, "headrace").__ray_call__.remote(lambda _: "torch" in sys.modules)
                assert ray.get(has_torch) is False
            with pytest.raises(headrace.InvalidInputError, match="'named' already"):
                headrace.ray.start("named")
        wait_until(lambda: not actor_names())
        with pytest.raises(headrace.UnavailableError, match="ended"):
            deployment.wait()

    def test_a_forked_child_connects_where_its_parent_has_and_is_refused_the_rest(self):
        def work():
            headrace.ray.connect("forked").partition("train").put({"x": [1]}, ["a"])
            for call in (headrace.ray.connect, headrace.ray.start, deployment.wait):
                with pytest.raises(headrace.UnavailableError, match="forked child"):
                    call()

        with headrace.ray.start("forked", memory="8MiB") as deployment:
            assert succeeds_in_fork(work)
            with headrace.ray.connect("forked") as client:
                assert client.partition("train").get(["a"]) == {"x": [1]}

    @pytest.mark.parametrize(
        ("settings", "cause"),
        [
            ({"memory": "plenty"}, "plenty"),
            ({"required_node_resource": "absent"}, "'absent'"),
            ({"advertise": {"127.0.0.1": "127.0.0.1:80"}}, "without a port"),
            ({"name": ""}, "name"),
            ({"timeout": -1}, "timeout"),
        ],
    )
    def test_bad_settings_are_refused_and_nothing_stays(self, settings, cause):
        with pytest.raises(headrace.InvalidInputError, match=cause):
            headrace.ray.start(**settings)
        wait_until(lambda: not actor_names())


def test_hand_wired_units_spill_and_a_dead_one_keeps_no_client_out(tmp_path):
    block = {"ssd_offload": {"enabled": True, "path": str(tmp_path), "threshold_bytes": 1}}
    controller, live, dead = TransferQueueController.remote(), *[SimpleStorageUnit.remote(block) for _ in range(2)]
    infos = process_zmq_server_info({"live": live, "dead": dead})
    ray.get(dead.shutdown.remote())
    client = tq.TransferQueueClient("wired", process_zmq_server_info(controller))
    with pytest.raises(headrace.UnavailableError, match="storage unit"):
        client.initialize_storage_manager("SimpleStorage", {"zmq_info": infos["dead"]})
    client.initialize_storage_manager("SimpleStorage", {"zmq_info": infos})
    client.put(batch(x=[1, 2]), partition_id="train")
    wait_until(lambda: spilled_bytes(tmp_path))
    assert fetch(client, 2) == [1, 2]
    client.close()


@pytest.fixture(scope="class")
def hand_wired():
    """The infos of a controller and of two units, which share the node."""
    actors = [TransferQueueController.remote(), *[SimpleStorageUnit.remote(storage_unit_size=9) for _ in range(2)]]
    yield process_zmq_server_info(actors[0]), process_zmq_server_info(dict(enumerate(actors[1:])))
    for started in actors:
        ray.kill(started)


class TestHandWiring:
    @pytest.mark.parametrize("transport", ["auto", "tcp"])
    def test_infos_rebuilt_from_json_are_enough(self, hand_wired, monkeypatch, transport):
        def rebuilt(info):
            return ZMQServerInfo(**json.loads(json.dumps(info.to_dict())))

        monkeypatch.setenv("HEADRACE_TRANSPORT", transport)
        controller, units = hand_wired
        client = tq.TransferQueueClient("wired", rebuilt(controller))
        client.initialize_storage_manager("SimpleStorage", {"zmq_info": {it: rebuilt(units[it]) for it in units}})
        client.put(batch(x=[1, 2]), partition_id=transport)
        assert fetch(client, 2, transport) == [1, 2]
        client.close()

    def test_what_is_printed_does_not_hold_the_secret(self, hand_wired, monkeypatch):
        monkeypatch.setenv("HEADRACE_TRANSPORT", "tcp")
        info = hand_wired[0]
        name, secret = info.id.split("|")
        config = OmegaConf.create({"zmq_info": info}, flags={"allow_objects": True})
        assert name in repr(info)
        assert secret not in f"{info} {info!r} {config} {config!r}"
        with pytest.raises(headrace.AuthenticationError):
            tq.TransferQueueClient("stranger", ZMQServerInfo(info.role, name, info.ip, info.ports)).get_partition_list()
