"""Measures exports of ten times a memory budget: `python benchmarks/export.py /nvme`.

Run it on an otherwise idle machine. It exits with 1 if an export takes 256 MiB, or slows a pipeline by a tenth.
"""

import argparse
import contextlib
import multiprocessing
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy
import psutil
import pyarrow.parquet

import headrace

MIB = 1 << 20
COMMAND = [sys.executable, "-m", "headrace"]
BATCH_ROWS, TOKENS_MAX = 32, 8192
MEMORY_MAX, SLOWDOWN_MAX = 256 * MIB, 0.1
ROUNDS, ROUND_SECONDS = 10, 2.0
PARTS = ["parquet", "checkpoint", "jsonl", "pipeline"]


def make_batch(generator: numpy.random.Generator) -> dict[str, list[object]]:
    lengths = generator.integers(1, TOKENS_MAX, BATCH_ROWS)
    return {
        "ids": [generator.integers(0, 150_000, length) for length in lengths],
        "log_probs": [-generator.random(length, numpy.float32) for length in lengths],
        "chat": [[{"role": "user", "content": f"question {length} " * 20}] for length in lengths],
        "reward": [*generator.random(BATCH_ROWS).tolist()],
    }


def fill(partition: headrace.Partition, length: int) -> None:
    generator = numpy.random.default_rng(0)
    for step in range(length // (BATCH_ROWS * TOKENS_MAX // 2 * 12) + 1):
        partition.put(make_batch(generator), tags={"step": step})


def produce(partition: headrace.Partition) -> None:
    batch = make_batch(numpy.random.default_rng(1))
    while True:
        partition.put(batch)


def consume(partition: headrace.Partition, batches: "multiprocessing.sharedctypes.Synchronized[int]") -> None:
    for _ in partition.stream("update", ["ids", "log_probs", "chat", "reward"], BATCH_ROWS):
        batches.value += 1


def start_export(*arguments: object) -> psutil.Popen:
    """In a session of its own, as from another terminal."""
    command = [*COMMAND, "export", "old", *map(str, arguments)]
    return psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True)


def measure_alone(name: str, length: int, *arguments: object) -> bool:
    started, export, private, resident = time.monotonic(), start_export(*arguments), 0, 0
    while export.poll() is None:
        memory = export.memory_info()
        private, resident = max(private, memory.rss - memory.shared), max(resident, memory.rss)
        time.sleep(0.01)
    assert export.returncode == 0, f"{name} has failed"
    rate = length / MIB / (time.monotonic() - started)
    print(f"{name}: {rate:.0f} MiB/s, {private / MIB:.0f} MiB private, {resident / MIB:.0f} MiB with shared pages")
    return resident < MEMORY_MAX


def measure_beside(client: headrace.Client, *arguments: object) -> bool:
    """The export is stopped and continued, so that both sides meet the same noise."""

    def batches_in_a_round(with_export: bool) -> float:
        export.send_signal(signal.SIGCONT if with_export else signal.SIGSTOP)
        before, started = batches.value, time.monotonic()
        time.sleep(ROUND_SECONDS)
        return (batches.value - before) / (time.monotonic() - started)

    live, spawning = client.partition("live"), multiprocessing.get_context("spawn")
    live.set_lifetime(tasks=["update"])
    live.set_limit(rows=8 * BATCH_ROWS)
    batches = spawning.Value("q", 0)
    with contextlib.ExitStack() as ending:
        for work, given in (produce, (live,)), (consume, (live, batches)):
            (worker := spawning.Process(target=work, args=given)).start()
            ending.callback(worker.kill)
        ending.callback((export := start_export(*arguments)).kill)
        time.sleep(3)
        ratios = [batches_in_a_round(True) / batches_in_a_round(False) for _ in range(ROUNDS)]
        assert export.poll() is None, "the export has ended too soon"
    slowdown = 1 - statistics.median(ratios)
    print(f"a pipeline beside it is slowed by {slowdown:.1%} ({1 - max(ratios):.1%} to {1 - min(ratios):.1%})")
    return slowdown < SLOWDOWN_MAX


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--memory", type=int, default=256, help="the budget, in MiB")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    options = parser.parse_args()
    length = 10 * options.memory * MIB
    with (
        tempfile.TemporaryDirectory(dir=options.folder) as folder,
        headrace.serve(options.memory * MIB, spill_dir=folder) as server,
        headrace.connect(server.address) as client,
    ):
        parquet, saved, address = Path(folder, "rows.parquet"), Path(folder, "saved"), ("--address", server.address)
        fill(client.partition("old"), length)
        met = []
        if "parquet" in options.only:
            met.append(measure_alone("Parquet", length, parquet, *address))
            assert pyarrow.parquet.read_metadata(parquet).num_rows == client.partition("old").count()
        if "checkpoint" in options.only:
            client.save_checkpoint(saved)
            met.append(measure_alone("Parquet from a checkpoint", length, parquet, "--checkpoint", saved))
        if "jsonl" in options.only:
            met.append(measure_alone("JSON lines", length, Path(folder, "rows.jsonl"), *address))
        if "pipeline" in options.only:
            met.append(measure_beside(client, parquet, *address))
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
