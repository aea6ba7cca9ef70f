"""A new job finds it all, and the cells of a unit that stays away are served by another."""

import signal
import subprocess
import time

import pytest

import headrace
from support.deployments import MIB, measured_units, status
from support.pausing import pause_process
from support.restarting import bytes_in, files_in, until_serving
from support.rows import drain, flatten, numbered, take_keys
from support.spilling import are_intact, fill, flip_bit
from support.waiting import PATIENCE, in_background, wait_until

LENGTH = MIB // 8
KEYS = numbered(96)


def spread(servers, train):
    fill(train, KEYS, LENGTH, rows_per_put=2)
    assert all(unit["used_bytes"] for unit in measured_units(servers.address))


def test_servers_come_back_elsewhere_and_in_other_numbers(prepare, connect, folder):
    servers = prepare(units=2, memory="2M").start()
    spread(servers, train := connect(servers))
    take_keys(train, 10)
    keys = [*KEYS]
    for units in [3, 0, 2]:
        servers.crash()
        folder = folder.rename(folder.with_name(f"moved {units}"))
        servers = prepare(units, folder, memory="2M").start()
        train = connect(servers)
        assert are_intact(train, keys, LENGTH)
        fill(train, later := numbered(24, f"{units}-"), LENGTH, rows_per_put=2)
        keys += later
    assert (flatten(drain(train, 50, ["x"])), train.list_lost()) == (keys[10:], [])


def test_the_cells_of_a_unit_that_stays_away_are_served_by_another(prepare, connect, transport):
    servers = prepare(units=2, memory="2M").start()
    spread(servers, train := connect(servers))
    servers.units[0].crash()
    assert train.list_lost() == []
    fill(train, ["meanwhile"], LENGTH)
    assert are_intact(train, [*KEYS, "meanwhile"], LENGTH)
    train.remove()
    wait_until(lambda: bytes_in(servers.folder / "units") < 2 * MIB)


def test_a_paused_unit_whose_files_were_taken_does_no_harm_when_it_wakes(prepare, connect):
    servers = prepare(units=2, memory="2M").start()
    spread(servers, train := connect(servers))
    pause_process(servers.units[0].pid)
    # These leave orders and requests that it finds when it wakes.
    train.clear(KEYS[::2])
    putting = [in_background(fill, train, [key], LENGTH) for key in numbered(8, "during")]
    assert are_intact(train, KEYS[1::2], LENGTH)
    servers.units[0].send_signal(signal.SIGCONT)
    assert [put.result(PATIENCE) for put in putting] == [None] * 8
    wait_until(lambda: len(status(servers.address)["units"]) == 2)
    fill(train, numbered(32, "after"), LENGTH, rows_per_put=2)
    servers.restart()
    assert are_intact(train, KEYS[1::2] + numbered(8, "during") + numbered(32, "after"), LENGTH)


def test_each_host_may_have_the_folder_on_its_own_disk(prepare, connect, tmp_path):
    servers, disks = prepare(units=2, memory="2M"), [tmp_path / "first", tmp_path / "second"]
    until_serving(servers.launch_controller())
    for index in (0, 1):
        until_serving(servers.launch_unit(index, disks[index]))
    spread(servers, train := connect(servers))
    for order in [(0, 1), (1, 0)]:
        servers.crash()
        until_serving(servers.launch_controller())
        until_serving(servers.launch_unit(order[0], disks[order[0]]))
        reading = in_background(are_intact, train, KEYS, LENGTH)
        with pytest.raises(headrace.DeadlineError):
            train.take("task", ["x"], len(KEYS), timeout=0.2)
        assert (reading.done(), train.list_lost()) == (False, [])
        until_serving(servers.launch_unit(order[1], disks[order[1]]))
        assert reading.result(PATIENCE)


def test_what_was_cleared_while_its_unit_was_away_is_freed_on_its_return(prepare, connect):
    servers = prepare(units=1).start()
    fill(train := connect(servers), KEYS, LENGTH)
    servers.crash("units")
    train.clear(KEYS[1:])
    servers.start()
    wait_until(lambda: bytes_in(servers.folder / "units") < 2 * MIB)
    assert are_intact(train, KEYS[:1], LENGTH)


def test_units_that_start_late_and_in_turn_each_get_a_share(prepare, connect, folder):
    servers = prepare(units=3, memory="2M").start()
    spread(servers, train := connect(servers))
    servers.crash()
    until_serving(servers.launch_controller())
    # Past the time after which a running unit would be given all files.
    time.sleep(3.5)
    for index in range(3):
        until_serving(servers.launch_unit(index))
        time.sleep(0.3)
    assert are_intact(train, KEYS, LENGTH)
    assert len({path.parent for path in folder.glob("units/*/*.cells")}) == 3


@pytest.mark.parametrize("flaw", ["unreadable", "damaged"])
def test_a_running_unit_leaves_bad_files_alone_and_goes_on(prepare, connect, folder, flaw):
    servers = prepare(units=1).start()
    fill(train := connect(servers), KEYS[:6], LENGTH, rows_per_put=1)
    [segment], [doomed] = folder.glob("units/*/*.cells"), servers.units
    survivor = until_serving(servers.launch_unit(0, stderr=subprocess.PIPE))
    if flaw == "unreadable":
        segment.with_name("0000000099.cells").mkdir()
    else:
        flip_bit(segment, 148)
    files = files_in(segment.parent)
    doomed.crash()
    assert any(b"cannot take over" in line for line in survivor.stderr)
    fill(train, ["later"], LENGTH)
    assert (are_intact(train, ["later"], LENGTH), files_in(segment.parent)) == (True, files)
