"""64 writers of single rows, beside Redis with `appendfsync always`."""

import asyncio
import os
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.synchronize import Barrier

from verdicts import compare, spread

from .common import FORKING, KIB, Plan, settled_bytes, value_of
from .stores import Headrace, Redis, WriteAsync, start_headrace, start_redis

ROUNDS = 3
WRITERS = 64
# The bytes of a value, and the rows of each writer. The larger is the mean trajectory of the GRPO step.
SHAPES = {256: 200, 86 * KIB: 40}
WAIT_SECONDS_MAX = 120

Store = Headrace | Redis
_barrier: Barrier


def write_alone(store: Store, keys: list[str], size: int) -> tuple[float, float]:
    write = store.writer()
    write(f"before {keys[0]}", value_of("", size))
    _barrier.wait(WAIT_SECONDS_MAX)
    started = time.monotonic()
    for key in keys:
        write(key, value_of(key, size))
    ended = time.monotonic()
    _barrier.wait(WAIT_SECONDS_MAX)
    return started, ended


def processes(store: Store, shares: list[list[str]], size: int) -> float:
    global _barrier
    _barrier = FORKING.Barrier(WRITERS)
    with ProcessPoolExecutor(WRITERS, FORKING) as pool:
        starts, ends = zip(*pool.map(write_alone, [store] * WRITERS, shares, [size] * WRITERS), strict=True)
    return max(ends) - min(starts)


def coroutines(store: Store, shares: list[list[str]], size: int) -> float:
    async def write_share(write: WriteAsync, keys: list[str]) -> None:
        for key in keys:
            await write(key, value_of(key, size))

    async def write_all() -> float:
        async with store.async_writer() as write:
            await asyncio.gather(*(write_share(write, [f"before {keys[0]}"]) for keys in shares))
            started = time.monotonic()
            await asyncio.gather(*(write_share(write, keys) for keys in shares))
            return time.monotonic() - started

    return asyncio.run(write_all())


def measure(plan: Plan, ours: Headrace, theirs: Redis, size: int, rows_each: int) -> bool:
    shares = [[f"{writer}-{row}" for row in range(rows_each)] for writer in range(WRITERS)]
    keys, are_met = [key for share in shares for key in share], []
    for kind in [processes, coroutines]:
        speeds: dict[Store, list[float]] = {ours: [], theirs: []}
        for store in [ours, theirs] * plan.rounds:
            speeds[store].append(len(keys) / kind(store, shares, size))
            assert all(it == value_of(key, size) for key, it in zip(keys, store.read_and_empty(keys), strict=True))
            settled_bytes(plan.folder, 0.1)
            os.sync()
        figures = f"Headrace {spread(speeds[ours], ',.0f')}, Redis {spread(speeds[theirs], ',.0f')}"
        print(f"{size:,} bytes from {kind.__name__}, rows a second: {figures}")
        are_met.append(compare(speeds[ours], speeds[theirs], 1))
    in_c = [theirs.own_benchmark(WRITERS, size, len(keys)) for _ in range(plan.rounds)]
    print(f"{size:,} bytes from redis-benchmark, for scale: {spread(in_c, ',.0f')}")
    return all(are_met)


def run(plan: Plan) -> bool:
    with start_headrace(plan.folder / "headrace") as ours, start_redis(plan.folder / "redis") as theirs:
        are_met = [measure(plan, ours, theirs, size, plan.scaled(rows)) for size, rows in SHAPES.items()]
    return all(are_met)
