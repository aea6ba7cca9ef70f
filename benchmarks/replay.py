"""Measures what recording adds to a call, and how a replay's time and memory grow with its trace.

Run it on an otherwise idle machine: `python benchmarks/replay.py`.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from pathlib import Path
from statistics import median

from servers import COMMAND

import headrace

CALL_ROUNDS = 2000
FIELDS = 5


def azure(requests: int) -> Iterator[str]:
    yield "TIMESTAMP,ContextTokens,GeneratedTokens"
    for number in range(requests):
        yield f"{datetime(2024, 3, 1) + timedelta(milliseconds=number * 37)},{number % 2000},{number % 300}"


def mooncake(requests: int) -> Iterator[str]:
    for number in range(requests):
        lengths = {"input_length": number % 2000, "output_length": number % 300}
        yield json.dumps({"timestamp": number * 37, **lengths, "hash_ids": [0, 1, 2, number]})


def recording(requests: int) -> Iterator[str]:
    """Rows are put, taken and read one by one, and all stay until the end."""
    for number in range(requests):
        row, worker = divmod(number, 3)
        call = {"operation": ["put", "take", "get"][worker], "partition": "train", "task": "update", "ids": [row]}
        origin = {"deployment": 1, "worker": worker, "number": row, "start_us": number, "duration_us": 0}
        yield json.dumps({"headrace_trace": 1, **origin, **call, "columns": [{"field": "x", "bytes": [64]}]})


def measure_replay(make: Callable[[int], Iterator[str]], requests: int, folder: Path) -> None:
    """The window is far too short, so this is the time to read, plan and play at full speed."""
    with (trace := folder / make.__name__).open("w") as file:
        file.writelines(f"{line}\n" for line in make(requests))
    command = [*COMMAND, "replay", str(trace), "--duration", "1ms", "--json"]
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as replaying:
        report = json.loads(replaying.stdout.read())
        usage = os.wait4(replaying.pid, 0)[2]
    seconds = time.perf_counter() - started
    assert (report["succeeded"], report["errors"]) == (requests, 0), report
    print(
        f"{make.__name__:>10} {requests:>9} requests: {seconds:6.1f} s, of which {report['elapsed_seconds']:6.1f} s"
        f" playing; {usage.ru_utime + usage.ru_stime:6.1f} s of processor; {usage.ru_maxrss >> 10:5} MiB at the peak",
        flush=True,
    )


def measure_recording(rows: int, folder: Path) -> None:
    """A client that records and one that does not take turns, so that noise hits both alike."""
    columns = {f"field {number}": [bytes(256)] * rows for number in range(FIELDS)}
    keys = [f"prompt {row}" for row in range(rows)]
    times: dict[str, list[float]] = {"": [], str(folder / "calls.trace"): []}
    with headrace.serve("1GiB") as server:
        partitions = {}
        for setting in times:
            os.environ["HEADRACE_TRACE"] = setting
            partitions[setting] = headrace.connect(server.address).partition("train")
        del os.environ["HEADRACE_TRACE"]
        for _ in range(CALL_ROUNDS):
            for setting, partition in partitions.items():
                started = time.perf_counter()
                partition.put(columns, keys=keys)
                partition.get(keys)
                times[setting].append((time.perf_counter() - started) / 2)
    plain, recorded = (1e6 * median(series) for series in times.values())
    print(
        f"a put or get of {rows:2} rows of {FIELDS} fields: {plain:.0f} µs, and {recorded:.0f} µs recorded", flush=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, nargs="*", default=[10_000, 100_000, 1_000_000])
    counts = parser.parse_args().requests
    with tempfile.TemporaryDirectory() as folder:
        for make in (azure, mooncake, recording):
            for requests in counts:
                measure_replay(make, requests, Path(folder))
        for rows in (1, 32):
            measure_recording(rows, Path(folder))


if __name__ == "__main__":
    main()
