"""Compares the swap handle with fio and with DeepSpeed's own, on one file, in interleaved rounds.

Needs `fio`, `libaio-dev` and `pip install deepspeed`, whose module compiles for some minutes at its first use. Run it
on an otherwise idle machine: `python benchmarks/disk.py /nvme`. It exits with 1 if a target is missed.
"""

import argparse
import functools
import json
import random
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import torch
from deepspeed.ops.op_builder import AsyncIOBuilder

import headrace.swap

BLOCK_BYTES = 1 << 20
OPERATIONS = ["write", "read"]
# Ours, theirs, and the least ratio of the two.
TARGETS = [
    ("Headrace, pinned", "fio", 0.9),
    ("Headrace, pinned", "DeepSpeed, pinned", 1.0),
    ("Headrace, ordinary", "DeepSpeed, ordinary", 3.0),
]

Contender = Callable[[str], float]
"""Does the operation once, and returns the seconds that it took."""


def time_fio(path: Path, size: int, depth: int, operation: str) -> float:
    options = {"name": "disk", "filename": path.name, "size": size, "rw": operation, "bs": BLOCK_BYTES}
    options |= {"ioengine": "io_uring", "direct": 1, "iodepth": depth, "output-format": "json"}
    command = ["fio", *(f"--{name}={value}" for name, value in options.items())]
    report = json.loads(subprocess.run(command, cwd=path.parent, check=True, capture_output=True).stdout)
    return size / float(report["jobs"][0][operation]["bw_bytes"])


def time_handle(handle: Any, tensor: torch.Tensor, path: Path, operation: str) -> float:
    transfer = handle.sync_pread if operation == "read" else handle.sync_pwrite
    started = time.perf_counter()
    count = transfer(tensor, str(path), 0)
    seconds = time.perf_counter() - started
    assert count == 1
    return seconds


def make_contenders(path: Path, size: int, depth: int) -> dict[str, Contender]:
    """Each handle first has to bring back what it wrote."""
    contenders: dict[str, Contender] = {"fio": functools.partial(time_fio, path, size, depth)}
    data = torch.randint(1 << 62, [size // 8]).view(torch.uint8)
    ordinary = torch.empty_like(data)
    for library, module in [("Headrace", headrace.swap), ("DeepSpeed", AsyncIOBuilder().load())]:
        handle = module.aio_handle(block_size=BLOCK_BYTES, queue_depth=depth, overlap_events=True)
        for kind, tensor in [("pinned", handle.new_cpu_locked_tensor(size, data)), ("ordinary", ordinary)]:
            contender = contenders[f"{library}, {kind}"] = functools.partial(time_handle, handle, tensor, path)
            path.unlink(missing_ok=True)
            tensor.copy_(data)
            contender("write")
            tensor.zero_()
            contender("read")
            assert torch.equal(tensor, data), f"{library} did not bring back the {kind} tensor"
    return contenders


def measure(contenders: dict[str, Contender], size: int, rounds: int) -> dict[tuple[str, str], list[float]]:
    """GiB/s in each round, by contender and operation. The order is shuffled, so that none always follows another."""
    speeds, shuffler = defaultdict(list), random.Random(0)
    for _ in range(rounds):
        for operation in OPERATIONS:
            for name in shuffler.sample(list(contenders), len(contenders)):
                speeds[name, operation].append(size / 2**30 / contenders[name](operation))
    return speeds


def spread(values: list[float]) -> str:
    return f"{median(values):.2f} ({min(values):.2f} to {max(values):.2f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="on the drive to measure")
    parser.add_argument("--mib", type=int, default=1024, help="the size of the tensor")
    parser.add_argument("--depth", type=int, default=8, help="requests in flight")
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    size = arguments.mib << 20
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        contenders = make_contenders(Path(folder, "tensor"), size, arguments.depth)
        speeds = measure(contenders, size, arguments.rounds)

    print(f"{'GiB/s, median (range)':24}{'write':24}read")
    for name in contenders:
        print(f"{name:24}{spread(speeds[name, 'write']):24}{spread(speeds[name, 'read'])}")
    print("\nRatios within a round, median (range)")
    is_missed = False
    for ours, theirs, target in TARGETS:
        for operation in OPERATIONS:
            ratios = [a / b for a, b in zip(speeds[ours, operation], speeds[theirs, operation], strict=True)]
            is_met = median(ratios) >= target
            is_missed |= not is_met
            print(f"{ours} / {theirs}, {operation}: {spread(ratios)}; target {target} {'met' if is_met else 'MISSED'}")
    sys.exit(int(is_missed))


if __name__ == "__main__":
    main()
