"""What a publisher and a reader need beyond their model."""

import multiprocessing
from multiprocessing.connection import Connection

import torch
from servers import heap_bytes, serve
from verdicts import judge

import headrace
from weighing import model

MIB = 1 << 20
CASES = {
    "the model": lambda: dict(model.generate()),
    "one tensor": lambda: {"x": torch.zeros(1 << 14, 1 << 14)},
    "one transposed tensor": lambda: {"x": torch.zeros(1 << 14, 1 << 14).t()},
}


def work(address: str, case: str, is_publisher: bool, pipe: Connection) -> None:
    policy, tensors = headrace.connect(address).weights("policy"), CASES[case]()
    pipe.send("ready")
    pipe.recv()
    if is_publisher:
        policy.remove()
        policy.publish((pair for pair in tensors.items()), 1)
    else:
        policy.load_into(tensors)
    pipe.send("done")
    pipe.recv()


def growth(address: str, case: str, is_publisher: bool) -> int:
    """Of a new process's private memory, sampled each millisecond."""
    pipe, other_end = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=work, args=(address, case, is_publisher, other_end))
    process.start()
    other_end.close()
    pipe.recv()
    samples = [heap_bytes(process.pid)]
    pipe.send("go")
    while not pipe.poll(0.001):
        samples.append(heap_bytes(process.pid))
    pipe.recv()
    pipe.send("end")
    process.join()
    return max(samples) - samples[0]


def measure() -> list[bool]:
    are_met = []
    with serve("--memory", "3GiB") as server:
        for case in CASES:
            publisher, reader = (growth(server.address, case, is_publisher) / MIB for is_publisher in [True, False])
            figures = f"{case}: the publisher {publisher:.0f} MiB, a reader {reader:.0f} MiB"
            are_met.append(judge(figures, "at most 256", max(publisher, reader) <= 256))
    return are_met
