"""What the parts share: their sizes and their values."""

import contextlib
import multiprocessing
import os
import random
import time
import zlib
from pathlib import Path
from typing import NamedTuple

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
FORKING = multiprocessing.get_context("fork")
_NOISE = random.Random(0).randbytes(2 * MIB)


class Plan(NamedTuple):
    folder: Path
    rounds: int
    scale: float

    def scaled(self, count: int) -> int:
        return max(1, round(count * self.scale))


def value_of(key: str, size: int) -> bytes:
    """Up to 1 MiB that cannot be compressed, for the price of a copy."""
    start = zlib.crc32(key.encode()) % MIB
    return _NOISE[start : start + size]


def allocated_bytes(folder: Path) -> int:
    """As `du` counts, so without holes."""
    total = 0
    for parent, _, names in os.walk(folder):
        for name in [".", *names]:
            with contextlib.suppress(FileNotFoundError):
                total += Path(parent, name).stat().st_blocks * 512
    return total


def settled_bytes(folder: Path, quiet_seconds: float) -> int:
    """The allocated size, once it has stayed the same for that long."""
    size = None
    while size != (size := allocated_bytes(folder)):
        time.sleep(quiet_seconds)
    return size
