"""Replays the steps of a large job ever faster, to find where one controller saturates.

In a step, each rollout worker puts its trajectories singly. Each trainer rank then takes its share in micro-batches
for each task, puts a field to it, and at last clears it. Cells are tiny, since the controller never sees their bytes.
One replay is one thread, so on a machine with many cores give `--replays`: that many such jobs then run at once.
"""

import argparse
import contextlib
import itertools
import json
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from servers import COMMAND, metered, serve, use_transport

WORKERS, RANKS = 1024, 64
ROWS_PER_WORKER, MICRO_BATCH_ROWS = 8, 32
STEP_ROWS = WORKERS * ROWS_PER_WORKER
FIELDS = ["input_ids", "position_ids", "responses", "response_mask", "rollout_log_probs", "reward"]
TASKS = ["old_log_probs", "ref_log_probs", "advantages"]
CELL_BYTES, TAG_BYTES = 64, 60

Call = dict[str, Any]


def cells(fields: list[str], rows: list[int]) -> Call:
    return {"ids": rows, "columns": [{"field": field, "bytes": [CELL_BYTES] * len(rows)} for field in fields]}


def calls_of_step(step: int) -> Iterator[tuple[int, Call]]:
    """Each with its worker."""
    rows = range(step * STEP_ROWS, (step + 1) * STEP_ROWS)
    for row in rows:
        yield row % WORKERS, {"operation": "put", "keys": [row], "tag_bytes": TAG_BYTES, **cells(FIELDS, [row])}
    batches = [list(rows[start : start + MICRO_BATCH_ROWS]) for start in range(0, STEP_ROWS, MICRO_BATCH_ROWS)]
    for task, (number, batch) in itertools.product(TASKS, enumerate(batches)):
        yield WORKERS + number % RANKS, {"operation": "take", "task": task, **cells(FIELDS, batch)}
        yield WORKERS + number % RANKS, {"operation": "put", **cells([task], batch)}
    for number, batch in enumerate(batches):
        yield WORKERS + number % RANKS, {"operation": "clear", "ids": batch}


def write_trace(path: Path, steps: int) -> int:
    """Returns the number of calls. Their times are spread by their rows, so that the load is about even."""
    counts, time_us = Counter[int](), 0
    with path.open("w") as file:
        for worker, call in itertools.chain.from_iterable(map(calls_of_step, range(steps))):
            origin = {"deployment": 1, "worker": worker, "number": counts[worker], "start_us": time_us}
            print(
                json.dumps({"headrace_trace": 2, **origin, "duration_us": 0, "partition": "train", **call}), file=file
            )
            counts[worker] += 1
            time_us += 8 + len(call["ids"])
    return counts.total()


def replay(trace: Path, seconds: float, replays: int, units: int) -> tuple[list[Any], list[float]]:
    """The reports, and the seconds of each of the controller's threads."""
    with contextlib.ExitStack() as stack:
        controller = stack.enter_context(serve("--controller-only"))
        for _ in range(units):
            stack.enter_context(serve("--join", controller.address, "--memory", "1GiB"))
        command = [*COMMAND, "replay", str(trace), "--address", controller.address, f"--duration={seconds}s", "--json"]
        with metered(controller.process.pid) as threads:
            players = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(replays)]
            reports = [json.loads(player.communicate()[0]) for player in players]
        assert not any(report["errors"] for report in reports), reports
        return reports, threads


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--step-seconds", type=float, nargs="+", default=[4, 2, 1, 0.5, 0.25], help="one run for each")
    parser.add_argument("--replays", type=int, default=1)
    parser.add_argument("--units", type=int, default=1)
    arguments = parser.parse_args()
    steps, replays = arguments.steps, arguments.replays
    use_transport("tcp")
    with tempfile.TemporaryDirectory() as folder:
        calls = write_trace(trace := Path(folder, "steps.trace"), steps)
        print(f"{replays} times {WORKERS:,} workers and {RANKS} ranks, with {calls // steps:,} calls in a step.\n")
        print("| Rows a second | Achieved | p99, ms | Replay valid | The controller's cores | Its busiest thread |")
        print("|---|---|---|---|---|---|")
        for step_seconds in arguments.step_seconds:
            reports, threads = replay(trace, steps * step_seconds, replays, arguments.units)
            seconds = max(report["elapsed_seconds"] for report in reports)
            rates = [replays * STEP_ROWS / step_seconds, replays * steps * STEP_ROWS / seconds]
            tail = max(report["latency_ms"]["p99"] for report in reports)
            is_valid = all(report["generator_valid"] for report in reports)
            load = f"{sum(threads) / seconds:.2f} | {max(threads) / seconds:.0%}"
            print(f"| {rates[0]:,.0f} | {rates[1]:,.0f} | {tail:,.1f} | {is_valid} | {load} |", flush=True)


if __name__ == "__main__":
    main()
