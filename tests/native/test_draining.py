"""Units that hand their cells to others before they end."""

import json
import random
import shutil
import signal
import subprocess
import threading

import pytest

import headrace
from support.deployments import MIB, status
from support.meters import metering
from support.pausing import pause_process
from support.processes import run_command
from support.restarting import launch, until_serving
from support.waiting import PATIENCE, in_background, wait_until
from support.weights import is_stamped, read, stamped


class Deployment:
    def __init__(self, processes, folder, tier="memory"):
        self._processes, self._folder, self._tier, self._count = processes, folder, tier, 0
        durable = ["--data-dir", folder / "journal"] if tier == "data" else []
        self._options = ["--controller-only", *durable]
        self.controller = until_serving(launch(processes, "--listen", processes.reserve_address(), *self._options))
        self.address = self.controller.address

    def add_unit(self, memory="32M", *options):
        self._count += 1
        folder = self._folder / f"unit{self._count}"
        disk = {"memory": [], "spill": ["--spill-dir", folder], "data": ["--data-dir", folder]}[self._tier]
        joining = ["--join", self.address, "--memory", memory, *disk, *options]
        unit = until_serving(launch(self._processes, *joining, stderr=subprocess.PIPE))
        unit.folder = folder
        return unit

    def restart_controller(self):
        self.controller.crash()
        self.controller = until_serving(launch(self._processes, "--listen", self.address, *self._options))

    def await_drain(self):
        wait_until(lambda: any(unit["draining"] for unit in status(self.address)["units"]))

    def await_end_of_drain(self):
        """It is over a moment after the command has ended. For a unit that does not answer, the status has `None`."""
        wait_until(lambda: all(unit["draining"] is False for unit in status(self.address)["units"]))


def value(number, length=200_000):
    return number.to_bytes(4, "little") * (length // 4)


def fill(client, count):
    train = client.partition("train")
    for number in range(count):
        train.put({"x": [value(number)], "y": [number]}, [str(number)])
    return train


def assert_whole(train, count):
    keys = [*map(str, range(count))]
    assert train.get(keys, ["x", "y"]) == {"x": [*map(value, range(count))], "y": [*range(count)]}


def ending(unit):
    return unit.wait(PATIENCE), unit.stderr.read().decode()


@pytest.mark.parametrize("tier", ["memory", "spill", "data"])
def test_every_kind_of_value_survives_a_sigterm_and_takes_its_room_once(processes, tmp_path, tier, transport):
    deployment = Deployment(processes, tmp_path, tier)
    first = deployment.add_unit("32M" if tier == "memory" else "6M")
    with headrace.connect(deployment.address) as client, metering(deployment.address) as meter:
        prompts, policy = client.partition("prompts"), client.weights("policy")
        prompts.put({"image": [value(7, MIB)] * 2}, ["p", "q"])
        train = fill(client, 60)
        train.link(["0", "59"], ["image"], to="p", partition=prompts)
        for turn in range(3):
            train.append({"turns": [value(turn, 1000)]}, ["30"])
        policy.publish(stamped(1, 1), 1)
        cursor, batch = train.changes().cursor, train.take("task", ["x"], 2)
        stored = meter.total("headrace_partition_bytes")

        others = [deployment.add_unit(), deployment.add_unit()]
        first.terminate()
        assert ending(first)[0] == 0
        shutil.rmtree(first.folder, ignore_errors=True)
        assert (meter.total("headrace_partition_bytes"), meter.total("headrace_units_lost_total")) == (stored, 0)
        assert (train.changes(cursor).changed, status(deployment.address)["awaited_units"]) == ({}, [])
        batch.put({"z": [1, 2]}, acknowledge=True)
        assert is_stamped(read(policy), 1)
        policy.remove()
        if tier == "data":
            deployment.restart_controller()
        assert_whole(train, 60)
        prompts.remove()
        train.append({"turns": [b"end"]}, ["30"], finish=True)
        assert train.get(["30"], ["turns"])["turns"] == [b"".join(value(turn, 1000) for turn in range(3)) + b"end"]
        assert train.get(["0", "59"], ["image"])["image"] == [value(7, MIB)] * 2
        train.remove()
        wait_until(lambda: meter.total("headrace_unit_up") == len(others) and meter.is_empty())


def test_reads_and_writes_go_on_while_each_unit_in_turn_is_replaced(processes, tmp_path, transport):
    def work(name):
        with headrace.connect(deployment.address) as client:
            own, rounds = client.partition(name), 0
            while not done.is_set():
                rounds += 1
                own.put({"x": [value(rounds)]}, [str(rounds % 5)])
                assert_whole(client.partition("train"), 20)
                assert own.get([str(rounds % 5)]) == {"x": [value(rounds)]}
                begun.add(name)
            return rounds

    deployment, begun, done = Deployment(processes, tmp_path), set(), threading.Event()
    units = [deployment.add_unit(), deployment.add_unit()]
    with headrace.connect(deployment.address) as client:
        fill(client, 20)
    workers = [in_background(work, name) for name in "abc"]
    try:
        wait_until(lambda: len(begun) == len(workers))
        for _ in range(12):
            units[0].terminate()
            assert ending(units.pop(0))[0] == 0
            units.append(deployment.add_unit())
    finally:
        done.set()
    assert all(worker.result(PATIENCE) for worker in workers)


def test_the_command_drains_a_unit_by_its_id_or_address(processes, tmp_path):
    deployment = Deployment(processes, tmp_path)
    first = deployment.add_unit()
    with headrace.connect(deployment.address) as client:
        train, second = fill(client, 10), deployment.add_unit()
        done = run_command("drain", "1", "--address", deployment.address, "--json")
        report = json.loads(done.stdout)
        assert (done.returncode, ending(first)[0], report["left_bytes"]) == (0, 0, 0)
        assert 2_000_000 < report["moved_bytes"] < 2_001_000
        deployment.add_unit()
        done = run_command("drain", second.address, "--address", deployment.address)
        assert (done.returncode, ending(second)[0], "unit 2 has moved 1.9 MiB" in done.stdout) == (0, 0, True)
        assert_whole(train, 10)
    done = run_command("drain", "1", "--address", deployment.address)
    assert (done.returncode, 'no storage unit "1"; there are: 3 at' in done.stderr) == (1, True)


def test_the_controllers_own_unit_is_refused(address):
    done = run_command("drain", "1", "--address", address)
    assert (done.returncode, "in the controller's process" in done.stderr) == (1, True)


def test_without_room_it_moves_what_it_can_and_says_what_is_left(processes, tmp_path):
    deployment = Deployment(processes, tmp_path)
    first = deployment.add_unit("32M", "--drain-timeout", "8")
    with headrace.connect(deployment.address) as client:
        train = fill(client, 30)
        done = run_command("drain", "1", "--address", deployment.address)
        assert (done.returncode, "goes on serving: no other storage unit" in done.stderr) == (1, True)
        deployment.await_end_of_drain()
        deployment.add_unit("4100000")
        done = run_command("drain", "1", "--address", deployment.address)
        assert (done.returncode, "1.9 MiB are left" in done.stderr, "no room" in done.stderr) == (1, True, True)
        assert_whole(train, 30)
        deployment.await_end_of_drain()
        client.partition("other").put({"x": [bytes(MIB)]}, timeout=PATIENCE)

        first.terminate()
        code, said = ending(first)
        assert (code, "2.9 MiB of cells are left in the unit, and lost with it" in said) == (1, True)
        assert "cannot be moved yet: no room" in said
        assert len(wait_until(train.list_lost)) == 10


def test_after_a_sigterm_the_cells_and_new_puts_wait_for_a_replacement(processes, tmp_path):
    deployment = Deployment(processes, tmp_path, "spill")
    first = deployment.add_unit()
    with headrace.connect(deployment.address) as client:
        train = fill(client, 10)
        first.terminate()
        assert b"cannot be moved yet: no other storage unit" in first.stderr.readline()
        with pytest.raises(headrace.UnavailableError, match="no storage unit that takes cells"):
            train.put({"x": [value(10)], "y": [10]}, ["10"], timeout=0.3)
        put = in_background(lambda: train.put({"x": [value(10)], "y": [10]}, ["10"], timeout=PATIENCE))
        striped = in_background(client.partition("large").put, {"x": [bytes(9 * MIB), b"last"]}, timeout=PATIENCE)
        deployment.add_unit()
        put.result(PATIENCE)
        striped.result(PATIENCE)
        assert ending(first)[0] == 0
        assert_whole(train, 11)


def test_after_a_sigterm_it_waits_for_room_that_comes_free(processes, tmp_path):
    deployment = Deployment(processes, tmp_path)
    first = deployment.add_unit("4M")
    with headrace.connect(deployment.address) as client:
        train, other = fill(client, 1), client.partition("other")
        deployment.add_unit("8M")
        other.put({"x": [bytes(8_300_000)]}, ["large"])
        first.terminate()
        assert b"cannot be moved yet: no room" in first.stderr.readline()
        other.clear(["large"])
        assert ending(first)[0] == 0
        assert_whole(train, 1)


def test_a_unit_that_is_starting_again_takes_over_its_files_and_moves_them(processes, tmp_path):
    deployment = Deployment(processes, tmp_path, "data")
    first = deployment.add_unit()
    with headrace.connect(deployment.address) as client:
        train = fill(client, 10)
        deployment.add_unit()
        deployment.restart_controller()
        assert any(b"starting again" in line for line in iter(first.stderr.readline, b""))
        first.terminate()
        assert ending(first)[0] == 0
        shutil.rmtree(first.folder)
        assert_whole(train, 10)


def test_rows_that_share_values_with_far_rows_and_other_partitions_keep_them(processes, tmp_path):
    deployment = Deployment(processes, tmp_path)
    first, count = deployment.add_unit(), 40_000
    keys = [*map(str, range(count))]
    sources = random.Random(0).sample(keys, count)
    with headrace.connect(deployment.address) as client:
        train, other = client.partition("train"), client.partition("other")
        train.put({"x": [key.encode() for key in keys]}, keys)
        for partition in train, other:
            partition.link([f"copy{key}" for key in keys], ["x"], to=sources, partition=train)
        deployment.add_unit()
        first.terminate()
        assert ending(first)[0] == 0
        for partition in train, other:
            assert partition.get([f"copy{key}" for key in keys])["x"] == [key.encode() for key in sources]


def held_open(processes, folder, *options):
    """A unit that cannot finish, since a reader has weights of it open."""
    deployment = Deployment(processes, folder)
    unit, client = deployment.add_unit("32M", *options), headrace.connect(deployment.address)
    train, policy = fill(client, 10), client.weights("policy")
    policy.publish(stamped(1), 1)
    opened, other = policy.open(), deployment.add_unit()
    unit.terminate()
    return deployment, unit, other, train, opened


def test_it_waits_for_those_who_still_read_there(processes, tmp_path):
    deployment, unit, _, train, opened = held_open(processes, tmp_path)
    wait_until(lambda: (status(deployment.address)["units"][1]["used_bytes"] or 0) > 2_000_000 + 4 * MIB)
    assert (is_stamped(dict(opened.items()), 1), unit.poll()) == (True, None)
    opened.close()
    assert ending(unit)[0] == 0
    assert_whole(train, 10)


def test_it_gives_up_when_its_time_has_run_out(processes, tmp_path):
    _, unit, _, train, _opened = held_open(processes, tmp_path, "--drain-timeout", "8")
    code, said = ending(unit)
    assert (code, "4.0 MiB of cells are left" in said, "not moved within 8s" in said) == (1, True, True)
    assert_whole(train, 10)


@pytest.mark.parametrize("second", [signal.SIGTERM, signal.SIGINT])
def test_a_second_signal_stops_it(processes, tmp_path, second):
    deployment, unit, _, _, _opened = held_open(processes, tmp_path)
    deployment.await_drain()
    unit.send_signal(second)
    code, said = ending(unit)
    assert (code != 0, "a second signal has stopped the drain" in said) == (True, True)


def test_a_target_that_dies_in_mid_drain_loses_only_what_it_had(processes, tmp_path):
    deployment = Deployment(processes, tmp_path)
    first = deployment.add_unit()
    with headrace.connect(deployment.address) as client:
        train, target = fill(client, 30), deployment.add_unit()
        pause_process(target.pid)
        first.terminate()
        deployment.await_drain()
        deployment.add_unit()
        target.crash()
        assert ending(first)[0] == 0
        assert_whole(train, 30)


def test_a_unit_whose_controller_is_gone_does_not_linger(processes, tmp_path):
    deployment = Deployment(processes, tmp_path, "data")
    units = [deployment.add_unit()]
    with headrace.connect(deployment.address) as client:
        fill(client, 3)
    units.append(deployment.add_unit())
    deployment.controller.crash()
    for unit in units:
        unit.terminate()
    (code, said), (empty_code, _) = map(ending, units)
    assert (code, "are left in the unit's data folder" in said, empty_code) == (1, True, 0)
