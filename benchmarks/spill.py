"""Puts ten times the memory budget through a server with a disk, and compares that with the bare I/O engine.

Run it on an otherwise idle machine: `python benchmarks/spill.py /nvme`. It exits with 1 if a target is missed.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import median

import numpy
from servers import peak_bytes, serve

import headrace
import headrace.swap

MIB = 1 << 20
BUDGETS_PUT = 10
RATIOS_MIN = {"write": 0.6, "read": 0.9}
OVERHEAD_MIB_MAX = 100


def seconds_for(step: Callable[[int], object], steps: Iterable[int]) -> float:
    started = time.perf_counter()
    for index in steps:
        step(index)
    return time.perf_counter() - started


def time_engine(folder: Path, batch: numpy.ndarray, steps: range) -> tuple[float, float]:
    """Pinned memory to a new file and back, with no copy and no checksum."""
    handle, path = headrace.swap.aio_handle(queue_depth=32, overlap_events=True), folder / "engine"
    pinned = handle.new_cpu_locked_tensor(batch.size, batch)
    pinned[:] = batch.ravel()
    writing = seconds_for(lambda step: handle.sync_pwrite(pinned, path, step * batch.nbytes), steps)
    reading = seconds_for(lambda step: handle.sync_pread(pinned, path, step * batch.nbytes), steps)
    handle.free_cpu_locked_tensor(pinned)
    path.unlink()
    return writing, reading


def time_tier(folder: Path, train: headrace.Partition, batch: numpy.ndarray, steps: range) -> tuple[float, float]:
    keys = [[f"{step}-{row}" for row in range(len(batch))] for step in steps]

    def put(step: int) -> None:
        batch[:, 0] = step
        train.put({"x": batch}, keys[step])

    writing = seconds_for(put, steps)
    reading = seconds_for(lambda step: train.get(keys[step]), steps)
    for step in steps:
        batch[:, 0] = step
        assert numpy.array_equal(train.get(keys[step])["x"], batch)
    train.remove()
    while any(folder.glob("*/*.bin")):
        time.sleep(0.05)
    return writing, reading


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="on the drive to measure")
    parser.add_argument("--budget-mib", type=int, default=256)
    parser.add_argument("--batch-mib", type=int, default=64)
    parser.add_argument("--row-kib", type=int, default=256)
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    batch = numpy.random.default_rng(0).integers(1 << 62, size=arguments.batch_mib * MIB // 8)
    batch = batch.reshape(-1, arguments.row_kib * 1024 // 8)
    steps = range(BUDGETS_PUT * arguments.budget_mib // arguments.batch_mib)

    with (
        tempfile.TemporaryDirectory(dir=arguments.folder) as name,
        serve("--memory", f"{arguments.budget_mib}M", "--spill-dir", name) as server,
    ):
        folder, train = Path(name), headrace.connect(server.address).partition("train")
        rounds = [
            (time_engine(folder, batch, steps), time_tier(folder, train, batch, steps)) for _ in range(arguments.rounds)
        ]
        overhead = peak_bytes(server.process.pid) / MIB - arguments.budget_mib

    gib, is_met = len(steps) * batch.nbytes / 2**30, overhead <= OVERHEAD_MIB_MAX
    for index, (operation, target) in enumerate(RATIOS_MIN.items()):
        engine, tier = (median(gib / times[side][index] for times in rounds) for side in (0, 1))
        ratios = [engine_times[index] / tier_times[index] for engine_times, tier_times in rounds]
        is_met &= median(ratios) >= target
        spread = f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        print(f"{operation}: engine {engine:.2f} GiB/s, tier {tier:.2f} GiB/s; ratio {spread}, target {target}")
    print(f"the server's peak memory: its budget and {overhead:.0f} MiB, target {OVERHEAD_MIB_MAX}")
    sys.exit(int(not is_met))


if __name__ == "__main__":
    main()
