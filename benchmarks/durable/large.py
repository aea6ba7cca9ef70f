"""Large puts, one after another, beside fio writing and syncing as many bytes."""

import json
import os
import subprocess
import time
from pathlib import Path

import numpy
from servers import serve
from verdicts import compare, spread

import headrace

from .common import GIB, KIB, Plan, settled_bytes

ROUNDS = 7
RATIO_MIN = 0.8
ROW_BYTES, ROWS, PUTS = 256 * KIB, 1024, 4
FIO_JOB = {"rw": "write", "bs": "1M", "ioengine": "io_uring", "direct": 1, "iodepth": 32, "end_fsync": 1}


def time_fio(folder: Path, size: int) -> float:
    """A new file for each put, synced once, at its end. Starting a job and allocating its file are not timed."""
    options = [f"--{name}={value}" for name, value in (FIO_JOB | {"size": size, "output-format": "json"}).items()]
    jobs = [option for put in range(PUTS) for option in (f"--name=fio{put}", "--stonewall")]
    report = json.loads(subprocess.check_output(["fio", *options, *jobs], cwd=folder))
    assert [job["write"]["io_bytes"] for job in report["jobs"]] == [size] * PUTS
    for path in folder.glob("fio*"):
        path.unlink()
    os.sync()
    return sum(size / job["write"]["bw_bytes"] for job in report["jobs"])


def time_puts(folder: Path, train: headrace.Partition, batch: numpy.ndarray) -> float:
    keys, started = [[f"{put}-{row}" for row in range(len(batch))] for put in range(PUTS)], time.perf_counter()
    for put in range(PUTS):
        batch[:, 0] = put
        train.put({"x": batch}, keys[put])
    seconds = time.perf_counter() - started
    for put in range(PUTS):
        batch[:, 0] = put
        assert numpy.array_equal(train.get(keys[put])["x"], batch)
    train.remove()
    # Freeing the files must not fall into fio's time.
    settled_bytes(folder, 0.2)
    os.sync()
    return seconds


def run(plan: Plan) -> bool:
    batch = numpy.random.default_rng(0).integers(1 << 62, size=(4 * plan.scaled(ROWS // 4), ROW_BYTES // 8))
    # Half of what is put fits in memory, so the check reads the other half from the disk.
    memory = max(PUTS * batch.nbytes // 2, GIB // 4)
    with (
        serve("--data-dir", str(plan.folder / "data"), "--memory", str(memory)) as server,
        headrace.connect(server.address) as client,
    ):
        train = client.partition("train")
        time_puts(plan.folder, train, batch)
        rounds = [
            (time_fio(plan.folder, batch.nbytes), time_puts(plan.folder, train, batch)) for _ in range(plan.rounds)
        ]
    theirs, ours = ([PUTS * batch.nbytes / GIB / seconds for seconds in side] for side in zip(*rounds, strict=True))
    print(f"{PUTS} puts of {batch.nbytes >> 20} MiB, GiB/s: Headrace {spread(ours)}, fio {spread(theirs)}")
    return compare(ours, theirs, RATIO_MIN)
