"""What agents do on their hosts: write and check rows, and look at the servers and the network."""

import contextlib
import json
import os
import signal
import subprocess
import zlib
from pathlib import Path

import numpy
import psutil

from support.pausing import pause_process
from support.processes import COMMAND
from support.waiting import PATIENCE, wait_until

MIB = 1 << 20
TOKEN = "the secret of these tests"


def names(prefix, count):
    return [f"{prefix}{index}" for index in range(count)]


def values(keys, size):
    """Each key has bytes of its own."""
    generators = [numpy.random.default_rng(zlib.crc32(key.encode())) for key in keys]
    return numpy.stack([numpy.frombuffer(generator.bytes(size), numpy.uint8) for generator in generators])


def put(partition, keys, size=MIB, **options):
    partition.put({"x": values(keys, size)}, keys, **options)


def check(column, keys):
    assert numpy.array_equal(column, values(keys, column.shape[1])), f"wrong bytes in {keys}"


def verify(partition, keys):
    check(partition.get(keys)["x"], keys)


def take(partition, task, rows, **options):
    """The keys of a batch, which is checked and acknowledged."""
    with partition.take(task, ["x"], rows, **options) as batch:
        check(batch.data["x"], batch.keys)
        return sorted(batch.keys)


def units(address, token=TOKEN):
    """`{host: its unit}`, as `headrace status` sees them from here. It has no figures for one that is slow."""
    command, environment = [*COMMAND, "status", address, "--json"], {**os.environ, "HEADRACE_TOKEN": token}

    def whole_report():
        finished = subprocess.run(command, env=environment, capture_output=True, timeout=PATIENCE, check=True)
        report = json.loads(finished.stdout)
        return all(unit["error"] is None for unit in report["units"]) and report

    return {unit["address"].rpartition(":")[0].strip("[]"): unit for unit in wait_until(whole_report)["units"]}


def traffic():
    """The bytes that have crossed this host's cable."""
    counters = psutil.net_io_counters(pernic=True)["eth0"]
    return counters.bytes_recv + counters.bytes_sent


def unread_bytes(address):
    """What clients have sent over IPv6 to a server on this host, and it has not read."""
    port = f":{int(address.rpartition(':')[2]):04X}"
    rows = [line.split() for line in Path("/proc/net/tcp6").read_text().splitlines()[1:]]
    return sum(int(row[4].partition(":")[2], 16) for row in rows if row[1].endswith(port))


def actor_pids(title, anywhere=False):
    """Of the live Ray actors, on this host or on any, whose class has this name."""
    network = os.readlink("/proc/self/ns/net")
    found = []
    for process in psutil.process_iter(["cmdline"]):
        try:
            if "".join(process.info["cmdline"] or []).startswith(f"ray::{title}"):
                found += [process.pid] * (anywhere or os.readlink(f"/proc/{process.pid}/ns/net") == network)
        except OSError:
            continue
    return found


def end_node(ip):
    """From any host. It returns once Ray knows, which a sudden end would take its health checks to find out."""
    import ray

    for process in psutil.process_iter(["cmdline"]):
        if f"--node_ip_address={ip}" in (process.info["cmdline"] or []):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.terminate()
    wait_until(lambda: not any(node["Alive"] and node["NodeManagerAddress"] == ip for node in ray.nodes()))


def signal_actor(title, number=signal.SIGKILL):
    wait_until(lambda: len(actor_pids(title)) == 1)
    [pid] = actor_pids(title)
    if number == signal.SIGSTOP:
        pause_process(pid)
    else:
        os.kill(pid, number)
    if number == signal.SIGKILL:
        wait_until(lambda: not psutil.pid_exists(pid))
    return pid
