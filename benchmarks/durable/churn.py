"""100 times the live data passes through, and the rows that go are drawn at random, so survivors lie scattered."""

import os
import random
import shutil
import time
from collections import defaultdict
from pathlib import Path

import psutil
from servers import serve
from verdicts import judge, spread

import headrace

from .common import KIB, MIB, Plan, allocated_bytes, settled_bytes, value_of
from .probes import bare_syncs, calls, probing

ROUNDS = 3
TURNOVERS = 100
# The bytes of a cell, the rows of a put, and how many puts' rows are live.
SHAPES = [(KIB, 256, 64), (256 * KIB, 8, 32)]
SIZE_RATIO_MAX = 2
STALL_MS_MAX = 50


def churn(rows: headrace.Partition, folder: Path, size: int, batch: int, live_puts: int) -> tuple[list[str], int]:
    """Returns the survivors, and the folder's greatest size at the end of a turnover."""
    live, peak, dice = [], 0, random.Random(0)
    for put in range((1 + TURNOVERS) * live_puts):
        keys = [f"{put}-{row}" for row in range(batch)]
        rows.put({"x": [value_of(key, size) for key in keys]}, keys)
        if put < live_puts:
            live += keys
            continue
        places = dice.sample(range(len(live)), batch)
        rows.clear([live[place] for place in places])
        for place, key in zip(places, keys, strict=True):
            live[place] = key
        if put % live_puts == 0:
            peak = max(peak, allocated_bytes(folder))
    return live, peak


def hoard(rows: headrace.Partition, size: int, puts: int, seconds: float) -> None:
    """As many bytes and syncs at the same pace, in rows that stay, so that no cell is freed or moved."""
    data, started = os.urandom(size), time.monotonic()
    for put in range(puts):
        rows.put({"x": [data]}, [str(put)])
        rows.put(None, [str(put)], tags={"in place of": "a clear"})
        time.sleep(max(0, started + seconds * put / puts - time.monotonic()))


def measure(folder: Path, size: int, batch: int, live_puts: int) -> dict[str, float]:
    data, live_bytes = folder / "data", size * batch * live_puts
    options = ["--data-dir", str(data), "--memory", "256MiB"]
    with serve(*options) as server, headrace.connect(server.address) as client:
        with probing(calls(server.address)) as probed, probing(bare_syncs(folder / "probe")) as syncs:
            started = time.monotonic()
            live, peak = churn(client.partition("rows"), data, size, batch, live_puts)
            seconds = time.monotonic() - started
        settled, written = settled_bytes(data, 1), psutil.Process(server.process.pid).io_counters().write_bytes
        server.process.kill()
    # After a restart, the survivors come from the files that compaction has left.
    with serve(*options) as server, headrace.connect(server.address) as client:
        assert sorted(client.partition("rows").list()) == sorted(live)
        assert client.partition("rows").get(live)["x"] == [value_of(key, size) for key in live]
        with probing(calls(server.address)) as control, probing(bare_syncs(folder / "probe")):
            hoard(client.partition("hoard"), size * batch, (1 + TURNOVERS) * live_puts, seconds)
    shutil.rmtree(data)
    os.sync()
    return {
        "MiB/s": TURNOVERS * live_bytes / MIB / seconds,
        "bytes written for each byte put": written / live_bytes / (1 + TURNOVERS),
        "folder over live bytes, at its peak": peak / live_bytes,
        "folder over live bytes": settled / live_bytes,
        "calls probed": len(probed),
        "99th percentile of a call, ms": 1e3 * sorted(probed)[len(probed) * 99 // 100],
        "longest call, ms": 1e3 * max(probed),
        "control: longest bare write and sync at the same time, ms": 1e3 * max(syncs),
        "control: longest call beside as many writes that stay, ms": 1e3 * max(control),
    }


def run(plan: Plan) -> bool:
    are_met = []
    for size, batch, live_puts in SHAPES:
        figures, live_puts = defaultdict(list), plan.scaled(live_puts)
        for number in range(plan.rounds):
            (folder := plan.folder / f"{size}-{number}").mkdir()
            for name, value in measure(folder, size, batch, live_puts).items():
                figures[name].append(value)
        print(f"Cells of {size // KIB} KiB, {size * batch * live_puts / MIB:g} MiB live")
        for name, values in figures.items():
            print(f"  {name}: {spread(values)}")
        # Both are limits, so every round has to keep them.
        ratio, stall = max(figures["folder over live bytes"]), max(figures["longest call, ms"])
        are_met.append(judge(f"  size {ratio:.2f}", f"at most {SIZE_RATIO_MAX}", ratio <= SIZE_RATIO_MAX))
        are_met.append(judge(f"  longest call {stall:.0f} ms", f"under {STALL_MS_MAX}", stall < STALL_MS_MAX))
    return all(are_met)
