"""Ten minutes of mixed work with faults, through which memory and descriptors have to stay flat.

Two resident clients, one on each transport, put, take, get and clear rows of up to 2 MiB, some of which spill.
Visitors come and go, or are killed at work. One of three units is killed and replaced once a minute.
`python benchmarks/soak.py` exits with 1 on wrong data, an unexplained error, growth, or space that does not come back.
"""

import argparse
import itertools
import multiprocessing
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Generator
from contextlib import ExitStack, closing
from ctypes import c_longlong
from multiprocessing.process import BaseProcess
from pathlib import Path
from statistics import median

from servers import TRANSPORTS, descriptor_count, heap_bytes, serve, status, use_transport
from soak_clients import Signals, reside, visit

import headrace

# The controller remembers a TCP client's changes for a minute, so the first part of a run is left out.
EARLY, LATE = (0.2, 0.4), (0.8, 1.0)
GROWTH_BYTES_MAX, GROWTH_SHARE_MAX, GROWTH_DESCRIPTORS_MAX = 1 << 20, 0.05, 2
# The controller waits 15 minutes for a lost unit, with tens of KiB for each. Many more would look like growth.
UNIT_LIFE_SECONDS = 60
SETTLING_SECONDS = 30

CONTEXT = multiprocessing.get_context("forkserver")
# Memory and descriptors.
Sample = tuple[int, int]


def send_visitor(signals: Signals, number: int, dice: random.Random, tally: Counter[str]) -> None:
    stays = dice.random() < 0.5
    visitor = CONTEXT.Process(target=visit, args=(signals, TRANSPORTS[number % 2], number, stays), daemon=True)
    visitor.start()
    if stays:
        time.sleep(dice.uniform(0.05, 0.2))
        visitor.kill()
    visitor.join()
    if visitor.exitcode != (-signal.SIGKILL if stays else 0):
        sys.exit("a visitor has failed")
    tally["visitors killed" if stays else "visitors that left"] += 1


def doomed_units(signals: Signals, tally: Counter[str]) -> Generator[None, None, None]:
    """Each step kills the last unit, and starts another."""
    while True:
        with serve("--join", signals.address, "--memory", "16MiB") as unit:
            signals.era.value += 1
            yield
            signals.era.value += 1
            unit.process.kill()
        tally["units killed"] += 1


def disturb(
    signals: Signals, seconds: float, watched: dict[str, int], residents: list[BaseProcess], tally: Counter[str]
) -> dict[str, list[Sample]]:
    samples: dict[str, list[Sample]] = {name: [] for name in watched}
    dice, started, next_kill = random.Random(0), time.monotonic(), 0.0
    with closing(doomed_units(signals, tally)) as units:
        for number in itertools.count():
            if (elapsed := time.monotonic() - started) >= seconds:
                break
            if not all(resident.is_alive() for resident in residents):
                sys.exit("a resident client has failed")
            if elapsed >= next_kill:
                next(units)
                next_kill += UNIT_LIFE_SECONDS
            send_visitor(signals, number, dice, tally)
            time.sleep(0.4)
            for name, process in watched.items():
                samples[name].append((heap_bytes(process), descriptor_count(process)))
        signals.is_over.set()
        for resident in residents:
            resident.join()
            if resident.exitcode != 0:
                sys.exit("a resident client has failed")
            tally += signals.tallies.get()
    return samples


def is_flat(name: str, samples: list[Sample]) -> bool:
    windows = [samples[int(start * len(samples)) : int(end * len(samples))] for start, end in (EARLY, LATE)]
    (memory, descriptors), (late_memory, late_descriptors) = ([*map(median, zip(*it, strict=True))] for it in windows)
    holds: bool = (
        late_memory - memory <= max(GROWTH_BYTES_MAX, GROWTH_SHARE_MAX * memory)
        and late_descriptors - descriptors <= GROWTH_DESCRIPTORS_MAX
    )
    print(
        f"| {name} | {memory / 2**20:.1f} | {late_memory / 2**20:.1f} | {descriptors:g} | {late_descriptors:g} |",
        end="",
    )
    print(" flat |" if holds else " GROWS |")
    return holds


def does_space_return(client: headrace.Client, address: str, folder: Path) -> bool:
    for name in status(address)["partitions"]:
        client.partition(name).remove()
    deadline = time.monotonic() + SETTLING_SECONDS
    while any(unit["used_bytes"] for unit in status(address)["units"]) or any(folder.glob("**/*.bin")):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.2)
    return True


def soak(seconds: float, stack: ExitStack) -> bool:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    controller = stack.enter_context(serve("--controller-only"))
    address, watched = controller.address, {"controller": controller.process.pid}
    for name, transport in zip("AB", TRANSPORTS, strict=True):
        use_transport(transport)
        unit = stack.enter_context(serve("--join", address, "--memory", "32MiB", "--spill-dir", str(folder)))
        watched[f"unit {name}, linked by {transport}"] = unit.process.pid
    client = stack.enter_context(headrace.connect(address))
    client.partition("visitors").set_lifetime(tasks=["soak"], ttl=2)

    signals = Signals(address, CONTEXT.RawValue(c_longlong, -1), CONTEXT.Event(), CONTEXT.SimpleQueue())
    residents: list[BaseProcess] = []
    for seed, transport in enumerate(TRANSPORTS):
        residents.append(resident := CONTEXT.Process(target=reside, args=(signals, transport, seed)))
        resident.start()
        stack.callback(resident.kill)
        watched[f"client on {transport}"] = resident.pid or 0

    tally: Counter[str] = Counter()
    samples = disturb(signals, seconds, watched, residents, tally)
    # Every kept row is read before it is cleared, so those that spill are verified too.
    tally["spill files at the end"] = len([*folder.glob("**/*.bin")])
    print(f"In {seconds:g} s: " + ", ".join(f"{count:,} {name}" for name, count in sorted(tally.items())))
    print("\nMedians of the second and of the last fifth of the run. Memory is private and resident.\n")
    print("| Process | MiB, early | MiB, late | Descriptors, early | Descriptors, late | |\n|---|---|---|---|---|---|")
    growing = [name for name, series in samples.items() if not is_flat(name, series)]
    checks = {
        "all stayed flat": not growing,
        "cells were spilled": tally["spill files at the end"] > 0,
        "all memory and disk space came back": does_space_return(client, address, folder),
    }
    print("", *(f"{name}: {'yes' if holds else 'NO'}" for name, holds in checks.items()), sep="\n")
    return all(checks.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600, help="a short run may end before memory has levelled off")
    seconds = parser.parse_args().seconds
    if not seconds >= UNIT_LIFE_SECONDS:
        parser.error(f"a run takes at least {UNIT_LIFE_SECONDS} seconds")
    CONTEXT.set_forkserver_preload(["__main__", "soak_clients"])
    with ExitStack() as stack:
        sys.exit(0 if soak(seconds, stack) else 1)


if __name__ == "__main__":
    main()
