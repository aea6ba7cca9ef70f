"""Measures weights on their way to their readers: `PYTHONPATH=tests python benchmarks/weights.py`.

It needs about 20 GiB of memory, and network namespaces. Run it on an otherwise idle machine. It exits with 1 if a
target is missed.
"""

import argparse
import sys

from weighing import hosts, memory, one_host


def main() -> None:
    parts = {part.__name__.rpartition(".")[2]: part.measure for part in [one_host, hosts, memory]}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    missed = []
    for name in parser.parse_args().only:
        print(f"\n## {name}\n", flush=True)
        missed += [] if all(parts[name]()) else [name]
    sys.exit(f"\nTargets missed in: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
