"""Measures a drain between two hosts in network namespaces: `PYTHONPATH=tests python benchmarks/draining.py /nvme`.

Run it on an otherwise idle machine. It exits with 1 if a drain is slower than 70% of the link.
"""

import argparse
import os
import secrets
import sys
import tempfile
from pathlib import Path
from time import perf_counter
from typing import Any

from links import time_plain_transfer
from verdicts import judge

from cluster.hosts import Hosts

MIB = 1 << 20
MEBIBYTES, MEGABITS = 1024, 2000
# A cell's bytes, a unit's memory, and its option for a folder.
CASES = {
    "cells of 1 MiB in memory": (MIB, "1100M", None),
    "cells of 4 KiB in memory": (4096, "1100M", None),
    "cells of 1 MiB, mostly spilled": (MIB, "128M", "--spill-dir"),
    "cells of 1 MiB in data folders": (MIB, "128M", "--data-dir"),
}


def rows(put: int, length: int) -> tuple[list[str], list[bytes]]:
    numbers = range(put * 16 * MIB // length, (put + 1) * 16 * MIB // length)
    return [*map(str, numbers)], [number.to_bytes(4, "little") * (length // 4) for number in numbers]


def time_drain(hosts: Hosts, folder: Path, length: int, memory: str, option: str | None) -> float:
    """From the SIGTERM to the exit."""

    def fill(it: Any) -> None:
        for put in range(MEBIBYTES // 16):
            keys, values = rows(put, length)
            it.client.partition("train").put({"x": values}, keys)

    def check(it: Any) -> None:
        for put in range(MEBIBYTES // 16):
            keys, values = rows(put, length)
            assert it.client.partition("train").get(keys)["x"] == values

    def options(name: str) -> list[str | Path]:
        return [option, folder / name] if option else []

    hosts.start([], *(options("journal") if option == "--data-dir" else []))
    hosts.start_unit(0, memory, *options("first"))
    hosts.agents[0](fill)
    hosts.start_unit(1, memory, *options("second"))
    started = perf_counter()
    hosts.units[0].inner.terminate()
    assert hosts.units[0].wait() == 0
    seconds = perf_counter() - started
    hosts.agents[1](check)
    hosts.stop()
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="on the drive to spill to")
    root, are_met = parser.parse_args().folder.resolve(), []
    os.environ.update(HEADRACE_TOKEN=secrets.token_hex(16), PYTHONPATH=str(Path(__file__).resolve().parent))
    with Hosts(2) as hosts:
        for agent in hosts.agents:
            agent.host.limit_link(MEGABITS)
        link = time_plain_transfer(*hosts.agents, MEBIBYTES * MIB)
        print(f"One plain TCP connection at {MEGABITS} Mbit/s: {link:.2f} s for {MEBIBYTES} MiB")
        for name, case in CASES.items():
            with tempfile.TemporaryDirectory(dir=root) as folder:
                seconds = time_drain(hosts, Path(folder), *case)
            are_met.append(judge(f"{name}: {seconds:.2f} s, {link / seconds:.0%}", "70%", link / seconds >= 0.7))
    sys.exit(0 if all(are_met) else 1)


if __name__ == "__main__":
    main()
