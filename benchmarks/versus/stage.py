"""A process of a training job. Its methods that are timed return seconds."""

import asyncio
import random
from time import perf_counter

import samples
import torch
from conversing import converse
from tensordict import TensorDict

import transfer_queue as tq

MICRO_BATCH_ROWS = 32
PUTS_IN_FLIGHT = 64


class Stage:
    def __init__(self, seed: int) -> None:
        torch.set_num_threads(1)
        torch.manual_seed(seed)
        random.seed(seed)

    def attach(self) -> None:
        tq.init()

    def prepare_batch(self, kind: str, rows: int) -> int:
        self._batch = getattr(samples, kind)(rows)
        return samples.digest(self._batch)

    def put_batch(self, partition: str, keys: list[str]) -> float:
        started = perf_counter()
        tq.kv_batch_put(keys, partition, self._batch)
        return perf_counter() - started

    def get_batch(self, partition: str, keys: list[str], digest: int) -> float:
        """The time includes reading and dropping the result, so that a lazy one gains nothing."""
        started = perf_counter()
        assert samples.digest(tq.kv_batch_get(keys, partition)) == digest
        return perf_counter() - started

    def prepare_trajectories(self, count: int) -> int:
        self._trajectories = [samples.trajectory(number) for number in range(count)]
        return sum(samples.digest(row, samples.TOKEN_FIELDS) for row in self._trajectories) % 2**32

    def roll_out(self, partition: str) -> float:
        """Puts each trajectory by itself."""
        unsent = enumerate(self._trajectories)

        async def send() -> None:
            for number, row in unsent:
                await tq.async_kv_batch_put([f"sample{number}"], partition, row, [samples.tag(number)])

        async def send_all() -> None:
            await asyncio.gather(*(send() for _ in range(PUTS_IN_FLIGHT)))

        started = perf_counter()
        asyncio.run(send_all())
        return perf_counter() - started

    def add_column(self, partition: str, keys: list[str], field: str, digest: int) -> list[tuple[float, float]]:
        """Works through the rows in micro-batches. Gives the time of each one's get and put."""
        seconds = []
        for start in range(0, len(keys), MICRO_BATCH_ROWS):
            some, started = keys[start : start + MICRO_BATCH_ROWS], perf_counter()
            batch = tq.kv_batch_get(some, partition, samples.TOKEN_FIELDS)
            digest -= samples.digest(batch)
            got = perf_counter()
            added = TensorDict({field: batch["rollout_log_probs"]}, batch_size=len(some))
            computed = perf_counter()
            tq.kv_batch_put(some, partition, added)
            seconds.append((got - started, perf_counter() - computed))
        assert digest % 2**32 == 0
        return seconds

    def prepare_images(self) -> list[int]:
        self._groups = [samples.rollouts_of_an_image() for _ in range(samples.PROMPTS)]
        return [samples.digest(group) for group in self._groups]

    def put_images(self, partition: str) -> float:
        started = perf_counter()
        for prompt, group in enumerate(self._groups):
            tq.kv_batch_put(_keys_of_group(prompt), partition, group)
        return perf_counter() - started

    def get_images(self, partition: str, digests: list[int]) -> tuple[float, float]:
        """A group at a time. Gives the time of the gets, and that of reading and dropping their results."""
        getting, started = 0.0, perf_counter()
        for prompt, digest in enumerate(digests):
            asked = perf_counter()
            group = tq.kv_batch_get(_keys_of_group(prompt), partition)
            getting += perf_counter() - asked
            assert samples.digest(group) == digest
            del group
        return getting, perf_counter() - started - getting

    def rewrite_trajectories(self, partition: str) -> float:
        """Puts each whole after each of its turns."""
        conversations = samples.conversations()

        async def rewrite(number: int, turn: int) -> None:
            so_far = {"ids": conversations[number, : turn + 1].view(-1)}
            await tq.async_kv_put(f"sample{number}", partition, so_far, {"turns": turn + 1})

        seconds = converse(rewrite)
        stored = tq.kv_batch_get([f"sample{number}" for number in range(len(conversations))], partition)["ids"]
        assert torch.equal(torch.stack(stored.unbind()), conversations.flatten(1))
        return seconds


def _keys_of_group(prompt: int) -> list[str]:
    return [f"prompt{prompt}-{rollout}" for rollout in range(samples.GROUP_SIZE)]
