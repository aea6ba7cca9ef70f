"""Runs the same workloads on TransferQueue and on Headrace in turn, prints a table and draws a chart: `make bench`.

Keep the machine otherwise idle. It needs about 20 GiB of memory, or 6 GiB without the workload `bulk`.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

import report

from peers.isolation import LAUNCHER, execute
from peers.suites import REPOSITORY, fetch_original

HERE = Path(__file__).resolve().parent
WORKLOADS = ["bulk", "step", "crowd", "control"]
ROUND_SECONDS_MAX = 1200
THEIRS, ON_ONE_HOST, OVER_TCP = "TransferQueue", "Headrace", "Headrace over TCP"


def run_round(name: str, workloads: list[str]) -> report.Figures:
    # Ray's workers find the modules of this folder by the variable too.
    variables = {"PYTHONPATH": os.pathsep.join(map(str, [fetch_original(), HERE] if name == THEIRS else [HERE]))}
    variables["HEADRACE_TRANSPORT"] = "tcp" if name == OVER_TCP else "auto"
    # The name is short because Ray puts Unix sockets far below it.
    with tempfile.TemporaryDirectory(prefix="", ignore_cleanup_errors=True) as folder:
        output, log = Path(folder, "figures.json"), Path(folder, "log")
        command = [sys.executable, LAUNCHER, str(HERE / "workloads.py"), str(output), *workloads]
        if (status := execute(command, folder, log, ROUND_SECONDS_MAX, **variables)) != 0:
            sys.exit(f"{log.read_text(errors='replace')}\n{name} {'timed out' if status is None else 'failed'}")
        figures: report.Figures = json.loads(output.read_text())
        return figures


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument("--rounds", type=int, default=3, choices=range(1, 100), metavar="1..99")
    parser.add_argument("--chart", type=Path, default=REPOSITORY / "target" / "speed.svg", help="an SVG or PNG file")
    arguments = parser.parse_args()

    best: dict[str, report.Figures] = {THEIRS: {}, ON_ONE_HOST: {}, OVER_TCP: {}}
    for number in range(1, arguments.rounds + 1):
        for name, figures in best.items():
            print(f"Round {number} of {arguments.rounds}: {name}", file=sys.stderr, flush=True)
            for work, value in run_round(name, arguments.only).items():
                figures[work] = min(value, figures.get(work, value))

    theirs = best.pop(THEIRS)
    print(report.table(theirs, best))
    report.draw(theirs, best[ON_ONE_HOST], arguments.chart)
    print(f"\nThe chart is {arguments.chart}")


if __name__ == "__main__":
    main()
