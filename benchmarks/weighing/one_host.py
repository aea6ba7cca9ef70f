"""One publisher and four readers on one host, beside a gloo broadcast, Ray's object store and safetensors."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from time import perf_counter
from typing import Any

import ray
import torch
import torch.distributed as distributed
from safetensors import safe_open
from safetensors.torch import save_file
from servers import serve
from verdicts import compare, spread

import headrace
from peers.isolation import RAY_SETTINGS
from weighing import model

READERS, WARM_UPS, ROUNDS = 4, 3, 9


class Worker:
    """The trainer if its rank is 0. Every way ends with the weights in each reader's own tensors."""

    def __init__(self, rank: int, address: str, folder: Path) -> None:
        self._model, self._file = dict(model.generate()), folder / "model.safetensors"
        self._policy = headrace.connect(address).weights("policy")
        distributed.init_process_group("gloo", f"file://{folder}/group", rank=rank, world_size=READERS + 1)

    def stamp(self, version: int) -> None:
        model.stamp(self._model, version)

    def check(self, version: int) -> None:
        model.check_stamp(self._model, version)

    def publish(self, version: int) -> None:
        self._policy.publish(self._model, version)

    def load(self, _: None) -> None:
        self._policy.load_into(self._model)

    def broadcast(self) -> None:
        for work in [distributed.broadcast(tensor, 0, async_op=True) for tensor in self._model.values()]:
            work.wait()

    def put(self, _: int) -> list[Any]:
        """As arrays, which Ray's readers get with no copy."""
        return [ray.put({name: tensor.view(torch.int16).numpy() for name, tensor in self._model.items()})]

    def get(self, references: list[Any]) -> None:
        for name, array in ray.get(references[0]).items():
            self._model[name].view(torch.int16).numpy()[...] = array

    def save(self, _: int) -> None:
        save_file(self._model, self._file)

    def read(self, _: None) -> None:
        with safe_open(self._file, "pt") as file:
            for name, tensor in self._model.items():
                tensor.copy_(file.get_tensor(name))


def measure() -> list[bool]:
    os.environ.update(GLOO_SOCKET_IFNAME="lo", **RAY_SETTINGS)
    environment = {"env_vars": {"PYTHONPATH": str(Path(__file__).parents[1])}}
    with (
        serve("--memory", "4GiB") as server,
        tempfile.TemporaryDirectory(dir="/dev/shm") as folder,
        ray.init(include_dashboard=False, object_store_memory=3 << 30, runtime_env=environment),
    ):
        start = ray.remote(num_cpus=0)(Worker).remote
        trainer, *readers = workers = [start(rank, server.address, Path(folder)) for rank in range(READERS + 1)]

        def in_two_steps(send: str, receive: str) -> Callable[[int], object]:
            def move(version: int) -> object:
                sent = ray.get(getattr(trainer, send).remote(version))
                return ray.get([getattr(reader, receive).remote(sent) for reader in readers])

            return move

        ways = {
            "Headrace": in_two_steps("publish", "load"),
            "gloo": lambda _: ray.get([worker.broadcast.remote() for worker in workers]),
            "Ray's object store": in_two_steps("put", "get"),
            "safetensors": in_two_steps("save", "read"),
        }
        seconds: dict[str, list[float]] = {name: [] for name in ways}
        for version, (name, move) in enumerate([*ways.items()] * (WARM_UPS + ROUNDS), 1):
            ray.get(trainer.stamp.remote(version))
            started = perf_counter()
            move(version)
            seconds[name].append(perf_counter() - started)
            ray.get([reader.check.remote(version) for reader in readers])
    ours, are_met = seconds.pop("Headrace")[WARM_UPS:], []
    print(f"Headrace, s: {spread(ours, '.3f')}")
    for name, theirs in seconds.items():
        print(f"{name}, s: {spread(theirs[WARM_UPS:], '.3f')}")
        are_met.append(compare([1 / it for it in ours], [1 / it for it in theirs[WARM_UPS:]], 1.5))
    return are_met
