"""Runs the same workloads on TransferQueue and on Headrace in turn, prints a table and draws a chart: `make bench`.

Keep the machine otherwise idle. It needs about 20 GiB of memory, or 6 GiB without the workload `bulk`.
"""

import argparse
import sys
from pathlib import Path

import report
from rounds import ON_ONE_HOST, OVER_TCP, OVER_TLS, THEIRS, run_round

from peers.suites import REPOSITORY

WORKLOADS = ["cold", "bulk", "step", "crowd", "control"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument("--rounds", type=int, default=3, choices=range(1, 100), metavar="1..99")
    parser.add_argument("--chart", type=Path, default=REPOSITORY / "target" / "speed.svg", help="an SVG or PNG file")
    arguments = parser.parse_args()

    best: dict[str, report.Figures] = {THEIRS: {}, ON_ONE_HOST: {}, OVER_TCP: {}, OVER_TLS: {}}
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
