"""Holds some prompts back, so that a job is killed in a known state however fast the machine is."""

import asyncio
import zlib
from pathlib import Path


async def compute_score(solution_str, extra_info, gates=(), **_):
    """`gates` has pairs of a prompt's index and a path. Prompts from that one on wait until the path exists."""
    while not all(Path(path).exists() for first, path in gates if extra_info["index"] >= first):
        await asyncio.sleep(0.05)
    # Any reward that differs within a group moves the weights.
    return zlib.crc32(solution_str.encode()) % 16 / 16
