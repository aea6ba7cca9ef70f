"""Starting deployments, and looking into them through the command."""

import contextlib
import json
import os

import headrace
from support.census import descriptors
from support.processes import Processes, run_command
from support.waiting import wait_until

MIB = 1 << 20
GIB = 1 << 30


def start_cluster(processes, units, memory):
    """A controller and its units, each in a process of its own."""
    controller = processes.serve("--controller-only")
    return controller, [processes.serve("--join", controller.address, "--memory", str(memory)) for _ in range(units)]


@contextlib.contextmanager
def deploy(units, memory):
    """Gives the address. A deployment of one unit is embedded."""
    if units == 1:
        with headrace.serve(memory) as server:
            yield server.address
    else:
        with Processes() as processes:
            yield start_cluster(processes, units, memory)[0].address


def deploy_setting(setting, memory, tmp_path_factory):
    """Gives the address. The setting is "embedded", or starts with "cluster" or "durable"."""
    if setting.startswith("durable"):
        with headrace.serve(memory, data_dir=tmp_path_factory.mktemp("data")) as server:
            yield server.address
    else:
        with deploy(1 if setting == "embedded" else 3, memory) as address:
            yield address


def status(address, **options):
    finished = run_command("status", address, "--json", **options)
    assert finished.returncode == 0, finished.stderr
    return json.loads(finished.stdout)


def measured_units(address):
    """A status has no figures for a unit that is slow to answer, so this waits for one that has all."""

    def whole_status():
        report = status(address)
        return report if all(unit["error"] is None for unit in report["units"]) else None

    return wait_until(whole_status)["units"]


def used_bytes(address):
    return sum(unit["used_bytes"] for unit in measured_units(address))


def arenas(pid="self"):
    """`{inode: bytes that the system has given it}` for the shared memory files that a process has open."""
    files = descriptors(pid, lambda path: os.readlink(path).startswith("/memfd:") and path.stat())
    return {file.st_ino: file.st_blocks * 512 for file in files.values() if file}


def wait_for_takes(address, count):
    wait_until(lambda: status(address)["waiting_takes"] == count)


def wait_for_hang_ups(address):
    """By the time that it answers a new process, the controller has seen the connections that closed before."""
    status(address)
