import json
import signal
import subprocess
import sysconfig
from pathlib import Path

import pytest

import headrace
from support.deployments import MIB, start_cluster, status
from support.processes import COMMAND, run_command
from support.waiting import PATIENCE, wait_until
from support.watching import watch


def assert_fails(code, cause, *arguments):
    finished = run_command(*arguments)
    assert (finished.returncode, finished.stdout) == (code, "")
    assert cause in finished.stderr
    assert "Traceback" not in finished.stderr


def test_the_installed_script_tells_its_version():
    script = Path(sysconfig.get_path("scripts"), "headrace")
    assert subprocess.check_output([script, "--version"], text=True) == f"headrace {headrace.__version__}\n"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "Usage"),
        (["dance"], "dance"),
        (["serve", "--memory", "lots"], "not a size"),
        (["serve", "--controller-only", "--memory", "1G"], "cannot be used with"),
    ],
)
def test_wrong_usage_exits_with_2(arguments, cause):
    assert_fails(2, cause, *arguments)


def test_a_server_that_cannot_start_exits_with_1(address):
    assert_fails(1, address, "serve", "--listen", address)
    assert_fails(1, "may use only", "serve", "--listen", "127.0.0.1:0", "--memory", "1000T")


def test_an_absent_controller_is_named(processes):
    address = processes.reserve_address()
    assert_fails(1, address, "status", address, "--json")
    assert_fails(1, address, "serve", "--join", address)


def test_a_server_has_a_unit_of_its_own_and_more_may_join(processes):
    address = processes.serve("--memory", "1.5g").address
    joined = processes.start(*COMMAND, "serve", "--join", address, "--memory", "16MiB").read_line().split()[-1]
    assert joined.startswith("127.0.0.1:")
    units = status(address)["units"]
    assert [(unit["address"], unit["budget_bytes"]) for unit in units] == [(address, 1536 * MIB), (joined, 16 * MIB)]
    assert_fails(1, "this is a storage unit", "status", joined)


def test_a_lone_controller_stores_cells_once_a_unit_joins(processes):
    address = processes.serve("--controller-only").address
    with headrace.connect(address) as client:
        with pytest.raises(headrace.UnavailableError, match="no storage unit"):
            client.partition("train").put({"x": [1]}, ["a"])
        processes.serve("--join", address, "--memory", "16M")
        client.partition("train").put({"x": [1]}, ["a"])
        assert client.partition("train").get(["a"]) == {"x": [1]}


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM], ids=lambda stop: stop.name)
def test_a_signal_stops_each_form_cleanly(processes, stop):
    controller, [unit] = start_cluster(processes, units=1, memory=16 * MIB)
    whole = processes.serve("--memory", "16M")
    with headrace.connect(controller.address), headrace.connect(whole.address):
        for server in [unit, controller, whole]:
            server.send_signal(stop)
            assert (server.wait(PATIENCE), server.stdout.read()) == (0, b"")
            if server is unit:
                wait_until(lambda: status(controller.address)["units"] == [])


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM], ids=lambda stop: stop.name)
def test_a_unit_exits_when_its_controller_stays_away(processes, stop):
    controller = processes.serve("--controller-only")
    unit = processes.serve("--join", controller.address, "--memory", "16M", "--wait", "1", stderr=subprocess.PIPE)
    controller.send_signal(stop)
    assert unit.wait(PATIENCE) == 1
    assert controller.address in unit.stderr.read().decode()


@pytest.fixture
def busy(partition):
    partition.put({"text": [bytes([row]) * 1024 for row in range(4)]}, ["a", "b", "c", "d"])
    partition.put({"score": [b"y" * 1024]}, ["a"])
    partition.take("update", ["text"], 1).acknowledge()
    with partition.take("update", ["text"], 2):
        yield


@pytest.mark.usefixtures("busy")
def test_status_as_json(address):
    report = json.loads(watch("status", address, "--json"))
    [unit] = report.pop("units")
    tasks = {"update": {"acknowledged": 1, "leased": 2, "set_aside": 0}}
    train = {"rows": 4, "bytes": 5 * 1024, "fields": {"text": 4, "score": 1}, "tasks": tasks, "sealed": False}
    assert report == {"address": address, "partitions": {"train": train}, "waiting_takes": 0, "awaited_units": []}
    assert 5 * 1024 <= unit["used_bytes"] <= unit["resident_bytes"] <= unit["budget_bytes"] == 256 * MIB
    assert unit["error"] is None


@pytest.mark.usefixtures("busy")
def test_status_as_text(address):
    controller, unit, *partition = watch("status", address).splitlines()
    assert controller.startswith(f"controller at {address}: 1 storage unit")
    assert "(shm)" in unit
    assert "of 256.0 MiB used" in unit
    assert partition == [
        'partition "train": 4 rows, 5.0 KiB',
        '  field "score": 1 rows',
        '  field "text": 4 rows',
        '  task "update": 1 acknowledged, 2 leased, 0 set aside',
    ]


def test_the_address_may_come_from_the_environment(address, partition, monkeypatch):
    partition.put(keys=["a"])
    monkeypatch.setenv("HEADRACE_ADDRESS", address)
    assert 'partition "train"' in run_command("status").stdout
    with headrace.connect() as client:
        assert client.partition("train").list() == {"a": {}}


@pytest.mark.parametrize("options", [[], ["--json"]], ids=["text", "json"])
def test_names_cannot_steer_the_terminal(address, client, options):
    name = "a\x1b[2J\x07\r\nforged\x7f\x9b31m\u202eb"
    client.partition(name).put({name: [1]})
    client.partition(name).take(name, [name], 1).acknowledge()
    lines = run_command("status", address, *options).stdout.removesuffix("\n").split("\n")
    assert len(lines) == (1 if options else 5)
    assert [line for line in lines if not line.isprintable()] == []
    assert list(status(address)["partitions"][name]["tasks"]) == [name]
