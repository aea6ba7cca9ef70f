"""Measures shared, growing and sliced values: `PYTHONPATH=tests python benchmarks/pipelines.py /nvme`.

TransferQueue runs beside them, which needs about 16 GiB of memory. Run it on an otherwise idle machine. It exits with 1
if a target is missed.
"""

import argparse
import math
import re
import sys
import tempfile
import urllib.request
from collections.abc import Callable
from pathlib import Path
from statistics import median
from time import perf_counter, sleep
from typing import TypeVar

import torch
from servers import serve, status, use_transport
from verdicts import judge, spread

import headrace

sys.path.insert(0, str(Path(__file__).with_name("versus")))
import samples
from conversing import converse
from rounds import ON_ONE_HOST, THEIRS, run_round

MIB = 1 << 20
PIECES = 1000
ROUNDS = 9

T = TypeVar("T")
U = TypeVar("U")


def around(theirs: Callable[[], T], ours: Callable[[], U]) -> tuple[T, list[U]]:
    """Theirs takes long, so its round stands between two of ours."""
    before, other = ours(), theirs()
    return other, [before, ours()]


def images(_: Path) -> list[bool]:
    theirs, ours = around(lambda: run_round(THEIRS, ["images"]), lambda: run_round(ON_ONE_HOST, ["images"]))
    distinct = samples.PROMPTS * (
        4 * math.prod(samples.IMAGE_SHAPE) + samples.rollouts_of_an_image()["responses"].nbytes
    )
    for part in ["put", "get", "read", "step"]:
        mine, other = spread(figures[f"image_{part}"] for figures in ours), theirs[f"image_{part}"]
        print(f"{part}, s: Headrace {mine}, TransferQueue {other:.2f}")
    memory, other = max(it["image_bytes"] for it in ours) / distinct, theirs["image_bytes"] / distinct
    print(f"memory over the {distinct / MIB:.0f} MiB that are distinct: TransferQueue {other:.2f}")
    ratio = theirs["image_step"] / median(it["image_step"] for it in ours)
    return [
        judge(f"  Headrace {memory:.3f}", "at most 1.05", memory <= 1.05),
        judge(f"  the step is {ratio:.1f} times faster", "at least 30", ratio >= 30),
    ]


def append_turns() -> tuple[float, float]:
    """The seconds, and the bytes that the unit was given over the final size."""
    conversations = samples.conversations()
    with headrace.serve("1GiB", metrics="127.0.0.1:0") as server, headrace.connect(server.address) as client:
        train = client.partition("turns")

        async def append(number: int, turn: int) -> None:
            piece, is_last = {"ids": [conversations[number, turn]]}, turn == samples.TURNS - 1
            await train.append_async(piece, [f"sample{number}"], tags={"turns": turn + 1}, finish=is_last)

        seconds = converse(append)
        stored = train.get([f"sample{number}" for number in range(len(conversations))])["ids"]
        assert torch.equal(torch.stack(stored.unbind()), conversations.flatten(1))
        metrics = urllib.request.urlopen(f"http://{server.metrics_address}/metrics").read().decode()
    series = re.findall(r'^headrace_unit_transferred_bytes_total\S*direction="write"\S* (\S+)$', metrics, re.MULTILINE)
    written = sum(map(float, series))
    return seconds, written / conversations.nbytes


def turns(_: Path) -> list[bool]:
    theirs, ours = around(lambda: run_round(THEIRS, ["rewrites"])["rewrites"], append_turns)
    seconds, written = zip(*ours, strict=True)
    rewriting = run_round(ON_ONE_HOST, ["rewrites"])["rewrites"]
    print(f"seconds: appending {spread(seconds)}, rewriting in Headrace {rewriting:.2f}, in TransferQueue {theirs:.2f}")
    ratio = theirs / median(seconds)
    return [
        judge(f"  appends write {max(written):.3f} times the final size", "at most 1.1", 1 <= max(written) <= 1.1),
        judge(f"  and are {ratio:.1f} times faster", "at least 30", ratio >= 30),
    ]


def time_get(train: headrace.Partition, key: str, expected: torch.Tensor, part: slice | None = None) -> float:
    started = perf_counter()
    got = train.get([key], slices=part and {"x": part})["x"]
    seconds = perf_counter() - started
    assert torch.equal(got[0], expected[part or slice(None)])
    return seconds


def slices(folder: Path) -> list[bool]:
    print(f"TransferQueue can only read it all, in {1e3 * run_round(THEIRS, ['whole_value'])['whole_value']:.0f} ms")
    value, are_met = torch.rand(samples.LARGE_VALUE_SHAPE), []
    length = math.ceil(len(value) / 100)
    parts = [slice(start, start + length) for start in range(100, len(value) - length, length)]
    for transport in ["shm", "tcp"]:
        use_transport(transport)
        with (
            serve("--memory", "600MiB", "--spill-dir", str(folder)) as server,
            headrace.connect(server.address) as client,
        ):
            train = client.partition("train")
            train.put({"x": value[None]}, ["value"])
            for tier in ["memory", "disk"]:
                if tier == "disk":
                    train.put({"x": torch.zeros(600, MIB, dtype=torch.uint8)})
                    sleep(2)
                read_before = status(server.address)["units"][0]["disk_read_bytes"]
                # Each round reads the whole, and then several parts. The first finds the processor's caches emptied.
                rounds = [
                    [time_get(train, "value", value, part) for part in [None, *parts[first::ROUNDS]]]
                    for first in range(ROUNDS)
                ]
                read = status(server.address)["units"][0]["disk_read_bytes"] - read_before
                assert read >= ROUNDS * value.nbytes if tier == "disk" else read == 0
                whole, first = (1e3 * median(times[place] for times in rounds) for place in [0, 1])
                part = 1e3 * median(time for times in rounds for time in times[1:])
                figures = (
                    f"  {transport}, from {tier}: {part:.2f} ms of {whole:.1f} ms, or {part / whole:.1%} "
                    f"({first / whole:.1%} right after the whole)"
                )
                are_met.append(judge(figures, "at most 3%", part <= 0.03 * whole))
    use_transport("shm")
    return are_met


def pieces(_: Path) -> list[bool]:
    are_met = []
    with serve("--memory", "1GiB") as server, headrace.connect(server.address) as client:
        train = client.partition("train")
        for length in [2 << 10, 16 << 10, 128 << 10]:
            value = torch.randint(256, (PIECES * length,), dtype=torch.uint8)
            train.put({"x": value[None]}, ["whole"])
            for number, piece in enumerate(value.split(length), 1):
                train.append({"x": piece[None]}, ["pieces"], finish=number == PIECES)
                # No two pieces are to be neighbours in memory.
                train.put({"x": [b"between"]})
            pairs = [(time_get(train, "whole", value), time_get(train, "pieces", value)) for _ in range(41)]
            whole, pieced = (1e3 * median(side) for side in zip(*pairs, strict=True))
            figures = (
                f"  {PIECES} of {length >> 10} KiB: {pieced:.2f} ms, whole {whole:.2f} ms, speed {whole / pieced:.2f}"
            )
            are_met.append(judge(figures, "at least 0.5", whole / pieced >= 0.5))
            train.remove()
    return are_met


def main() -> None:
    parts = {part.__name__: part for part in [images, turns, slices, pieces]}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="on the drive to spill to")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    arguments, missed = parser.parse_args(), []
    if not arguments.folder.is_dir():
        parser.error(f"{arguments.folder} is not a folder")
    torch.set_num_threads(1)
    for name in arguments.only:
        print(f"\n## {name}\n", flush=True)
        with tempfile.TemporaryDirectory(dir=arguments.folder.resolve()) as folder:
            missed += [] if all(parts[name](Path(folder))) else [name]
    sys.exit(f"\nTargets missed in: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
