"""Servers in processes of their own, and what a process uses."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

COMMAND = [sys.executable, "-m", "headrace"]
TRANSPORTS = ("shm", "tcp")


class Server(NamedTuple):
    address: str
    process: "subprocess.Popen[str]"


@contextmanager
def serve(*options: str) -> Iterator[Server]:
    """Runs `headrace serve` on a free port of loopback."""
    command = [*COMMAND, "serve", "--listen", "127.0.0.1:0", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout is not None
            yield Server(process.stdout.readline().split()[-1], process)
        finally:
            # SIGTERM would have a unit wait for another to take its cells.
            process.send_signal(signal.SIGINT)


def status(address: str) -> Any:
    return json.loads(subprocess.check_output([*COMMAND, "status", address, "--json"]))


def use_transport(transport: str) -> None:
    """For the clients that connect, and the processes that start, from now on."""
    os.environ["HEADRACE_TRANSPORT"] = "tcp" if transport == "tcp" else "auto"


def heap_bytes(process: int) -> int:
    """Private resident memory, which leaves out the arena."""
    return _status_bytes(process, "RssAnon")


def peak_bytes(process: int) -> int:
    return _status_bytes(process, "VmHWM")


def _status_bytes(process: int, name: str) -> int:
    lines = Path(f"/proc/{process}/status").read_text().splitlines()
    return next(int(line.split()[1]) << 10 for line in lines if line.startswith(f"{name}:"))


def _thread_seconds(process: int) -> dict[str, float]:
    seconds = {}
    for task in Path(f"/proc/{process}/task").iterdir():
        # A thread may end meanwhile.
        with suppress(FileNotFoundError, ProcessLookupError):
            seconds[task.name] = int((task / "schedstat").read_text().split()[0]) / 1e9
    return seconds


@contextmanager
def metered(process: int) -> Iterator[list[float]]:
    """Afterwards the list has each thread's seconds."""
    before, seconds = _thread_seconds(process), list[float]()
    yield seconds
    seconds.extend(total - before.get(thread, 0) for thread, total in _thread_seconds(process).items())


def descriptor_count(process: int) -> int:
    return len(os.listdir(f"/proc/{process}/fd"))
