import re
import signal

import pytest

import headrace
from support.deployments import MIB, start_cluster, status, wait_for_takes
from support.pausing import pause_process
from support.rows import assert_nothing_offered, take_keys
from support.waiting import PATIENCE, in_background, wait_until


@pytest.fixture
def server(processes):
    return processes.serve("--memory", "16M")


@pytest.fixture
def address(server):
    return server.address


def test_a_killed_unit_loses_only_its_own_rows(processes, transport):
    controller, [doomed] = start_cluster(processes, units=1, memory=16 * MIB)
    with headrace.connect(controller.address) as client:
        train = client.partition("train")
        train.put({"x": [bytes(12 * MIB)]}, ["lost"])
        [unit] = status(controller.address)["units"]
        processes.serve("--join", controller.address, "--memory", "16M")
        train.put({"x": [bytes(8 * MIB)]}, ["kept"])

        doomed.crash()
        wait_until(lambda: len(status(controller.address)["units"]) == 1)
        for keys, fields in [(["lost"], None), (["kept", "lost"], ["x"])]:
            with pytest.raises(headrace.UnavailableError, match=f'"lost".*storage unit {unit["id"]}'):
                train.get(keys, fields)
        assert take_keys(train, 1, ["x"]) == ["kept"]
        assert_nothing_offered(train, ["x"])

        train.put({"x": ["again"]}, ["lost"])
        assert take_keys(train, 1, ["x"]) == ["lost"]


def test_calls_right_after_the_only_unit_dies_name_it(processes, transport):
    controller, [unit] = start_cluster(processes, units=1, memory=16 * MIB)
    with headrace.connect(controller.address) as client:
        train = client.partition("train")
        train.put({"x": [1]}, ["a"])
        unit.crash()
        with pytest.raises(headrace.UnavailableError, match="storage unit"):
            train.get(["a"])
        with pytest.raises(headrace.UnavailableError, match="storage unit"):
            train.put({"x": [2]}, ["b"])
        assert list(train.list()) == ["a"]


def test_a_killed_controller_is_named_by_waiting_and_later_calls(server, partition, transport):
    taking = in_background(take_keys, partition, 1)
    wait_for_takes(server.address, 1)
    server.crash()
    for call in [lambda: taking.result(PATIENCE), partition.list, lambda: headrace.connect(server.address)]:
        with pytest.raises(headrace.UnavailableError, match=f"controller at {re.escape(server.address)}"):
            call()


def test_a_silent_server_is_given_up_on_and_used_again_when_it_wakes(server, partition):
    partition.put({"x": [1]}, ["a"])
    pause_process(server.pid)
    with pytest.raises(headrace.UnavailableError, match=f"{re.escape(server.address)}.*no answer"):
        partition.get(["a"])
    server.send_signal(signal.SIGCONT)
    assert partition.get(["a"]) == {"x": [1]}


def test_a_restart_between_two_calls_is_named_by_the_second(processes, server, partition, transport):
    partition.put({"x": [1]}, ["a"])
    server.crash()
    processes.serve("--memory", "16M", listen=server.address)
    with pytest.raises(headrace.UnavailableError, match="has restarted"):
        partition.put({"x": [2]}, ["b"])
    with headrace.connect(server.address) as anew:
        assert anew.partition("train").list() == {}


def test_a_batch_from_before_a_restart_cannot_touch_new_rows(processes, server, partition, transport, tmp_path):
    partition.put({"x": ["old"]}, ["a"])
    stale = partition.take("task", ["x"], 1)
    server.crash()
    with pytest.raises(headrace.UnavailableError):
        partition.list()
    processes.serve("--memory", "16M", listen=server.address)

    with headrace.connect(server.address) as anew:
        anew.partition("train").put({"x": ["new"]}, ["a"])
        anew.save_checkpoint(tmp_path / "saved")
        anew.load_checkpoint(tmp_path / "saved")
    fresh = partition.take("task", ["x"], 1)
    for call in (lambda: stale.put({"x": ["stale"]}), stale.clear, stale.acknowledge):
        with pytest.raises(headrace.UnavailableError, match="ended when the controller restarted"):
            call()
    fresh.release()
    assert (partition.get(["a"]), take_keys(partition, 1)) == ({"x": ["new"]}, ["a"])
