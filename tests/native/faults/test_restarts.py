"""Servers that are killed, and started again at the same address."""

import pytest

import headrace
from support.deployments import MIB, start_cluster, status, used_bytes
from support.rows import assert_nothing_offered, numbered, take_keys
from support.spilling import are_intact, put_rows
from support.waiting import PATIENCE, in_background, wait_until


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
        rejoined = {(unit["address"], unit["used_bytes"]) for unit in status(controller.address)["units"]}
        assert rejoined == {(unit.address, 0) for unit in units}

        waiting = in_background(take_keys, train, 3, ["x"])
        client.load_checkpoint(tmp_path / "saved")
        assert waiting.result(PATIENCE) == keys[1:]
        assert list(train.list()) == keys
        assert are_intact(train, keys, 1000)
        with pytest.raises(headrace.UnavailableError):
            unfinished.acknowledge()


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
