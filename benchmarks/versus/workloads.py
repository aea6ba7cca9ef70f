"""One round of measurements, on whichever `transfer_queue` can be imported: `workloads.py OUTPUT WORKLOAD...`."""

import contextlib
import json
import random
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from time import perf_counter, sleep
from typing import Any

import psutil
import ray
import samples
import torch
from stage import MICRO_BATCH_ROWS, Stage
from tensordict import TensorDict

import transfer_queue as tq

ROWS = 1024
PAIRS_AT_ONCE = 3
IMAGE_STEPS = 3
STEP_COLUMNS = ["old_log_probs", "ref_log_probs", "advantages"]

Figures = dict[str, float]


def seconds_for(action: Callable[..., object], *arguments: Any, **keywords: Any) -> float:
    started = perf_counter()
    action(*arguments, **keywords)
    return perf_counter() - started


def start_stages(count: int) -> list[Any]:
    stages = [ray.remote(num_cpus=0)(Stage).remote(seed) for seed in range(count)]
    ray.get([stage.__ray_ready__.remote() for stage in stages])
    return stages


def move_batch(writer: Any, reader: Any, kind: str, rows: int, times: int) -> tuple[list[float], list[float]]:
    keys, puts, gets = [f"row{row}" for row in range(rows)], [], []
    digest = ray.get(writer.prepare_batch.remote(kind, rows))
    for _ in range(times):
        puts.append(ray.get(writer.put_batch.remote("batch", keys)))
        gets.append(ray.get(reader.get_batch.remote("batch", keys, digest)))
        tq.kv_clear(keys, "batch")
    return puts, gets


def cold(writer: Any, reader: Any) -> Figures:
    """It has to come first, while the store's memory is untouched."""
    return {"cold_put": move_batch(writer, reader, "dense", ROWS, 1)[0][0]}


def bulk(writer: Any, reader: Any) -> Figures:
    figures = {}
    for name, kind, rows, times in [
        ("dense", "dense", ROWS, 6),
        ("mixed", "mixed", ROWS, 6),
        ("tenfold", "dense", 10 * ROWS, 3),
    ]:
        puts, gets = move_batch(writer, reader, kind, rows, times)
        figures |= {f"{name}_put": median(puts[1:]), f"{name}_get": median(gets[1:])}
    ray.get(writer.prepare_batch.remote("dense", 1))
    return figures


def run_step(writer: Any, reader: Any, partition: str, digest: int) -> Figures:
    started = perf_counter()
    rollout = ray.get(writer.roll_out.remote(partition))
    keys = random.sample(list(tq.kv_list(partition)[partition]), ROWS)
    seconds = [it for field in STEP_COLUMNS for it in ray.get(reader.add_column.remote(partition, keys, field, digest))]
    tq.kv_clear(keys, partition)
    whole, (get, put) = perf_counter() - started, map(median, zip(*seconds, strict=True))
    return {"step": whole, "trajectory_put": rollout / ROWS, "micro_batch_get": get, "micro_batch_put": put}


def step(writer: Any, reader: Any) -> Figures:
    digest = ray.get(writer.prepare_trajectories.remote(ROWS))
    steps = [run_step(writer, reader, "step", digest) for _ in range(3)]
    return {name: median(figures[name] for figures in steps) for name in steps[0]}


def crowd(writer: Any, reader: Any) -> Figures:
    """Several writers and readers at once. Each pair runs a step of its own."""
    others = start_stages(2 * PAIRS_AT_ONCE - 2)
    ray.get([stage.attach.remote() for stage in others])
    writers, readers = [writer, *others[::2]], [reader, *others[1::2]]
    digests = ray.get([stage.prepare_trajectories.remote(ROWS) for stage in writers])
    partitions = [f"crowd{pair}" for pair in range(PAIRS_AT_ONCE)]
    with ThreadPoolExecutor(PAIRS_AT_ONCE) as pool:
        seconds = [seconds_for(lambda: list(pool.map(run_step, writers, readers, partitions, digests))) for _ in "123"]
    for stage in others:
        ray.kill(stage)
    return {"crowd": median(seconds)}


def control(*_: Any) -> Figures:
    keys = [f"row{row}" for row in range(20_000)]
    tq.kv_batch_put(keys, "tags", tags=[samples.tag(row) for row in range(len(keys))])
    updates = [seconds_for(tq.kv_put, key, "tags", tag={"status": "scored"}) for key in keys[::100]]
    listings = [seconds_for(tq.kv_list, "tags") for _ in range(5)]
    tq.kv_clear(keys, "tags")

    client = tq.get_client()
    client.put(TensorDict({"number": torch.arange(100_000)}, batch_size=100_000), partition_id="many")
    takes = [seconds_for(client.get_meta, ["number"], MICRO_BATCH_ROWS, "many", task_name="update") for _ in range(30)]
    client.clear_partition("many")
    return {"tag_update": median(updates), "list": median(listings), "take": median(takes)}


def images(writer: Any, reader: Any) -> Figures:
    """Its memory is that of the first step, so it has to come first."""
    digests, steps, added = ray.get(writer.prepare_images.remote()), [], []
    for _ in range(IMAGE_STEPS):
        memory = memory_of_all_processes()
        put = ray.get(writer.put_images.remote("images"))
        # The store may go on preparing memory for later puts.
        sleep(1)
        added.append(memory_of_all_processes() - memory)
        get, read = ray.get(reader.get_images.remote("images", digests))
        clear = seconds_for(tq.kv_clear, list(tq.kv_list("images")["images"]), "images")
        steps.append({"image_put": put, "image_get": get, "image_read": read, "image_step": put + get + read + clear})
    return {"image_bytes": added[0], **{name: median(figures[name] for figures in steps) for name in steps[0]}}


def rewrites(writer: Any, _: Any) -> Figures:
    return {"rewrites": ray.get(writer.rewrite_trajectories.remote("turns"))}


def whole_value(writer: Any, reader: Any) -> Figures:
    return {"whole_value": median(move_batch(writer, reader, "large_value", 1, 5)[1])}


def memory_of_all_processes() -> int:
    """Shared pages are counted once."""
    total = 0
    for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            total += process.memory_full_info().pss
    return total


def start() -> Figures:
    memory, started = memory_of_all_processes(), perf_counter()
    tq.init()
    tq.kv_put("row", "first", {"number": torch.zeros(1)})
    return {"start": perf_counter() - started, "idle_bytes": memory_of_all_processes() - memory}


def main() -> None:
    output, *chosen = sys.argv[1:]
    ray.init(num_cpus=4, include_dashboard=False, log_to_driver=False)
    stages = start_stages(2)
    figures = start()
    ray.get([stage.attach.remote() for stage in stages])
    for workload in [cold, bulk, step, crowd, control, images, rewrites, whole_value]:
        if workload.__name__ in chosen:
            figures |= workload(*stages)
    tq.close()
    Path(output).write_text(json.dumps(figures))


if __name__ == "__main__":
    main()
