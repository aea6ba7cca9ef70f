"""Servers that are killed, and started again at the same address."""

import contextlib

import pytest

import headrace
from support.child import exit_code, fork
from support.deployments import MIB, measured_units, start_cluster, status, used_bytes
from support.rows import assert_nothing_offered, numbered, take_keys
from support.spilling import are_intact, put_rows
from support.waiting import PATIENCE, wait_until


def test_work_resumes_from_a_checkpoint_once_the_units_have_found_the_new_controller(processes, transport, tmp_path):
    controller, units = start_cluster(processes, units=2, memory=16 * MIB)
    with headrace.connect(controller.address) as client:
        train, keys = client.partition("train"), numbered(4)
        for key in keys:
            put_rows(train, [key], 1000)
        assert take_keys(train, 1, ["x"]) == ["k0"]
        unfinished = train.take("task", ["x"], 1)
        client.save_checkpoint(tmp_path / "saved")
        put_rows(train, ["unsaved"], 1000)

        controller.crash()
        with pytest.raises(headrace.UnavailableError, match=f"controller at {controller.address}"):
            train.list()
        processes.serve("--controller-only", listen=controller.address)
        wait_until(lambda: len(status(controller.address)["units"]) == 2)
        rejoined = {(unit["address"], unit["used_bytes"]) for unit in measured_units(controller.address)}
        assert rejoined == {(unit.address, 0) for unit in units}

        client.load_checkpoint(tmp_path / "saved")
        assert take_keys(train, 3, ["x"]) == keys[1:]
        assert list(train.list()) == keys
        assert are_intact(train, keys, 1000)
        with pytest.raises(headrace.UnavailableError):
            unfinished.acknowledge()


@pytest.fixture
def outlived(processes, transport, tmp_path):
    """A client that has saved one row, and whose server has then been restarted."""
    server = processes.serve("--memory", "16M")
    with headrace.connect(server.address) as client:
        client.partition("train").put({"x": [1]}, ["a"])
        client.save_checkpoint(tmp_path / "saved")
        server.crash()
        processes.serve("--memory", "16M", listen=server.address)
        # The first call may be the one that finds the old connection broken.
        with contextlib.suppress(headrace.UnavailableError):
            client.partition("train").list()
        yield client


def test_a_restart_that_nobody_noticed_fails_every_call_and_spares_the_checkpoint(outlived, tmp_path):
    train, saved = outlived.partition("train"), (tmp_path / "saved").read_bytes()
    calls = [
        lambda: outlived.save_checkpoint(tmp_path / "saved"),
        lambda: train.put({"x": [2]}, ["b"]),
        lambda: train.get(["a"]),
        lambda: train.take("task", ["x"], 1, timeout=0),
        lambda: train.clear(["a"]),
        train.list,
        train.changes,
        train.seal,
    ]
    for call in calls * 2:
        with pytest.raises(headrace.UnavailableError, match="has restarted"):
            call()
    assert (tmp_path / "saved").read_bytes() == saved


def test_calls_work_again_once_any_client_has_loaded_a_checkpoint(outlived, tmp_path):
    with headrace.connect(outlived._connection.address) as other:
        assert other.partition("train").list() == {}
        with pytest.raises(headrace.NotFoundError):
            other.load_checkpoint(tmp_path / "absent")
        with pytest.raises(headrace.UnavailableError, match="has restarted"):
            outlived.partition("train").list()
        other.load_checkpoint(tmp_path / "saved")
    assert outlived.partition("train").get(["a"]) == {"x": [1]}


def test_a_forked_child_does_not_take_the_restart_for_a_new_connection(outlived):
    def list_rows():
        with pytest.raises(headrace.UnavailableError, match="has restarted"):
            outlived.partition("train").list()

    assert exit_code(fork(list_rows)) == 0


def test_a_unit_that_is_started_again_has_none_of_its_old_cells(processes, transport):
    controller, [unit] = start_cluster(processes, units=1, memory=16 * MIB)
    with headrace.connect(controller.address) as client:
        train = client.partition("train")
        put_rows(train, ["lost"], 1000)
        train.put(keys=["bare"])
        unit.crash()
        assert [row.key for row in wait_until(train.list_lost)] == ["lost"]
        processes.serve("--join", controller.address, "--memory", "16M", listen=unit.address)
        # It gets the allocation and the offset that the lost row had.
        put_rows(train, ["new"], 1000)

        with pytest.raises(headrace.UnavailableError, match=r'"lost".*storage unit 1'):
            train.get(["lost"])
        assert take_keys(train, 1, ["x"]) == ["new"]
        assert_nothing_offered(train, ["x"])
        train.clear_lost()
        assert (list(train.list()), train.list_lost()) == (["bare", "new"], [])
        assert are_intact(train, ["new"], 1000)
        assert used_bytes(controller.address) == 1000


def test_a_unit_gives_up_on_a_controller_that_stays_away(processes, tmp_path):
    controller = processes.serve("--controller-only")
    with (tmp_path / "log").open("w") as log:
        unit = processes.serve("--join", controller.address, "--memory", "16M", "--wait", "0", stderr=log)
    controller.crash()
    assert unit.wait(PATIENCE) == 1
    assert f"lost the controller at {controller.address}" in (tmp_path / "log").read_text()
