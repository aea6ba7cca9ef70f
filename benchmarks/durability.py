"""Measures what a data folder costs, on one disk: `PYTHONPATH=tests python benchmarks/durability.py /nvme`.

Needs `fio`, `redis-server` and the dependency group `bench`. Run it on an otherwise idle machine. It exits with 1 if a
target is missed.
"""

import argparse
import importlib
import os
import sys
import tempfile
from pathlib import Path

from durable.common import Plan

PARTS = ["step", "large", "writers", "recovery", "churn"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="on the drive to measure")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--rounds", type=int, choices=range(1, 100), metavar="1..99", help="in place of a part's own")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the rows of all parts but `step`")
    arguments = parser.parse_args()
    if not arguments.folder.is_dir():
        parser.error(f"{arguments.folder} is not a folder")
    missed = []
    for part in arguments.only:
        # A part that is left out does not need its peer installed.
        module = importlib.import_module(f"durable.{part}")
        print(f"\n## {part}: {module.__doc__.splitlines()[0]}\n", flush=True)
        with tempfile.TemporaryDirectory(dir=arguments.folder.resolve()) as folder:
            if not module.run(Plan(Path(folder), arguments.rounds or module.ROUNDS, arguments.scale)):
                missed.append(part)
        os.sync()
    sys.exit(f"\nTargets missed in: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
