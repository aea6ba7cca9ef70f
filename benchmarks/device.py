"""Measures how fast 288 MiB lands on a device, beside a get followed by `.to` and a bare copy from pinned memory.

The server is a process of its own. Run it on an otherwise idle machine: `python benchmarks/device.py [DEVICE]`. It
fails if a target is missed. With `--host-only` it needs no device, and measures the part that the host does: the read
in pieces into the pool's buffers, which are then not pinned, beside an ordinary get.
"""

import argparse
import sys
import time
from collections.abc import Callable
from statistics import median
from typing import Any
from unittest import mock

import torch
from servers import serve

import headrace
from headrace import _device, _native
from headrace._device import pool
from headrace._device.settings import Settings
from headrace._running import run

ROWS, ROW_BYTES, FIELDS = 1024, 96 << 10, ("a", "b", "c")
TOTAL_BYTES = ROWS * ROW_BYTES * len(FIELDS)
KEYS = [str(row) for row in range(ROWS)]
WARM_ROUNDS, ROUNDS = 3, 20
SPEEDUP_MIN, SHARE_OF_PINNED_MIN = 2.0, 0.7


def measure(ways: dict[str, Callable[[], object]], finish: Callable[[], object]) -> list[float]:
    """The ways take turns, so that noise falls on all alike. Prints and returns the medians, in seconds."""
    times: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(WARM_ROUNDS + ROUNDS):
        for name, way in ways.items():
            started = time.perf_counter()
            result = way()
            finish()
            times[name].append(time.perf_counter() - started)
            del result
    medians = [median(samples[WARM_ROUNDS:]) for samples in times.values()]
    for name, seconds in zip(ways, medians, strict=True):
        print(f"{name:32} {seconds * 1e3:8.2f} ms {TOTAL_BYTES / seconds / 1e9:7.2f} GB/s")
    return medians


def on_device(train: headrace.Partition, columns: dict[str, torch.Tensor], name: str) -> bool:
    landed = train.get(KEYS, device=name)
    assert all(torch.equal(landed[field].cpu(), column) for field, column in columns.items())
    device = landed[FIELDS[0]].device
    module = getattr(torch, device.type)
    pinned = torch.zeros(TOTAL_BYTES, dtype=torch.uint8, pin_memory=True)
    print(module.get_device_name(device), f"with torch {torch.__version__}")
    ways: dict[str, Callable[[], object]] = {
        "get(device=...)": lambda: train.get(KEYS, device=device),
        "get, then .to": lambda: [column.to(device) for column in train.get(KEYS).values()],
        "a bare pinned copy": lambda: pinned.to(device, non_blocking=True),
        "put from the device": lambda: train.put(landed, KEYS),
        ".cpu(), then put": lambda: train.put({field: column.cpu() for field, column in landed.items()}, KEYS),
    }
    staged, plain, bare, *_ = measure(ways, lambda: module.synchronize(device))
    print(f"{plain / staged:.2f} times a get and .to; the target is {SPEEDUP_MIN:g}")
    print(f"{bare / staged:.0%} of a bare pinned copy; the target is {SHARE_OF_PINNED_MIN:.0%}")
    return plain / staged >= SPEEDUP_MIN and bare / staged >= SHARE_OF_PINNED_MIN


class HostOnly(_device.Staging):
    """Reads as staging does, and sends nothing."""

    def _allocate(self, lengths: Any) -> list[torch.Tensor]:
        return []

    def _send(self, buffer: pool.Buffer, *_: Any) -> None:
        self._pool.release(buffer)


def on_host(train: headrace.Partition) -> None:
    staging = HostOnly(mock.MagicMock(), Settings.from_environment())

    def read_in_pieces() -> None:
        _, reader = train._client.get(train.name, _native.Rows.by_key(KEYS), None, defers=True).wait()
        run(staging.read(reader))

    empty = torch.empty
    with mock.patch.object(torch, "empty", lambda *shape, pin_memory, **options: empty(*shape, **options)):
        read_in_pieces()
    measure({"a read in pieces": read_in_pieces, "an ordinary get": lambda: train.get(KEYS)}, lambda: None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", nargs="?", default="cuda")
    parser.add_argument("--host-only", action="store_true")
    arguments = parser.parse_args()
    try:
        if not arguments.host_only and _device.open_device(arguments.device) is None:
            parser.error("name an accelerator, or give --host-only")
    except headrace.InvalidInputError as error:
        parser.error(str(error))
    columns = {field: torch.randint(1 << 30, (ROWS, ROW_BYTES // 4), dtype=torch.int32) for field in FIELDS}
    with serve() as (address, _), headrace.connect(address) as client:
        train = client.partition("train")
        train.put(columns, KEYS)
        if arguments.host_only:
            on_host(train)
        elif not on_device(train, columns, arguments.device):
            sys.exit("a target was missed")


if __name__ == "__main__":
    main()
