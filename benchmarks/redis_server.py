"""Redis in a process of its own, and its own benchmark, whose clients are in C."""

import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple


class RedisServer(NamedTuple):
    socket: str
    pid: int


@contextmanager
def serve_redis(settings: dict[str, object]) -> Iterator[RedisServer]:
    """It takes no snapshots, and has only a Unix socket unless it is given a `port` of loopback."""
    # A socket's path has to be short.
    with tempfile.TemporaryDirectory() as sockets:
        socket = Path(sockets, "redis")
        settings = {"bind": "127.0.0.1", "port": 0, "unixsocket": socket, "save": ""} | settings
        options = [part for name, value in settings.items() for part in (f"--{name}", str(value))]
        with subprocess.Popen(["redis-server", *options], stdout=subprocess.DEVNULL) as process:
            try:
                while not socket.exists():
                    assert process.poll() is None, "redis-server did not start"
                    time.sleep(0.01)
                yield RedisServer(str(socket), process.pid)
            finally:
                process.terminate()


def requests_per_second(*options: str) -> float:
    report = subprocess.check_output(["redis-benchmark", "--csv", *options], text=True)
    # From the end, since the command at the start may have quotes of its own.
    return float(report.splitlines()[-1].split('","')[-7])
