"""The rollout server, in the place of vLLM or SGLang."""

import asyncio
import zlib
from collections import Counter
from collections.abc import AsyncIterable, Iterable
from typing import Any

import ray
import torch
from policy import load_policy, load_weights, sample
from verl.workers.config import RolloutConfig
from verl.workers.rollout.base import BaseRollout
from verl.workers.rollout.replica import RolloutReplica, TokenOutput
from verl.workers.rollout.utils import ensure_async_iterator

SERVER_NAME = "rollout_server"
ALMOST_GREEDY = 1e-4

Prompt = tuple[int, ...]
Weight = tuple[str, torch.Tensor]


class Server:
    """The first request for a prompt samples its whole group, and the others get their responses from that.

    So a group depends on the seed, the prompt and the weights, and not on which requests arrive together.
    """

    def __init__(self, path: str, config: RolloutConfig) -> None:
        self.policy, self.config, self.version = load_policy(path), config, 0
        self.groups: dict[Prompt, asyncio.Task[list[TokenOutput]]] = {}
        self.requests: Counter[Prompt] = Counter()
        self.turn, self.using_policy, self.is_serving = asyncio.Lock(), asyncio.Lock(), asyncio.Event()

    async def generate(self, prompt_ids: list[int], sampling_params: dict[str, Any], **_: object) -> TokenOutput:
        prompt, temperature = tuple(prompt_ids), sampling_params["temperature"]
        if temperature == 0:  # as in validation
            return (await self._sample_group(prompt, 1, ALMOST_GREEDY))[0]
        place = self.requests[prompt] % self.config.n
        self.requests[prompt] += 1
        if place == 0:
            self.groups[prompt] = asyncio.create_task(self._sample_group(prompt, self.config.n, temperature))
        return (await self.groups[prompt])[place]

    async def _sample_group(self, prompt: Prompt, count: int, temperature: float) -> list[TokenOutput]:
        async with self.turn:
            await self.is_serving.wait()
            async with self.using_policy:
                seed = zlib.crc32(repr((self.config.seed, self.version, prompt)).encode())
                length = self.config.response_length
                responses = await asyncio.to_thread(sample, self.policy, prompt, count, length, temperature, seed)
                common = {"stop_reason": "completed", "extra_fields": {"global_steps": self.version}}
        return [TokenOutput(token_ids=tokens, log_probs=log_probs, **common) for tokens, log_probs in responses]

    async def load(self, weights: dict[str, Any], version: int) -> None:
        async with self.using_policy:
            load_weights(self.policy, {name: torch.tensor(array) for name, array in weights.items()})
            self.version = version
        self.is_serving.set()

    async def pause(self) -> None:
        """Until new weights come. The group in hand is finished, which is short enough."""
        self.is_serving.clear()


class Replica(RolloutReplica):
    """How verl's trainer starts and pauses the server."""

    async def launch_servers(self) -> None:
        if self.replica_rank:
            raise ValueError("this example has one rollout server, but verl is configured for several")
        actor = ray.remote(Server).options(name=SERVER_NAME, num_cpus=0)
        self._server_handle, self._server_address = actor.remote(self.model_config.path, self.config), SERVER_NAME

    async def sleep(self) -> None:
        await self.server_handle.pause.remote()

    async def abort_all_requests(self, reject_request: bool = False) -> None:
        await self.sleep()


class WeightLoader(BaseRollout):
    """In verl's worker: hands the server the weights that the checkpoint engine or the training engine gives."""

    def __init__(self, **_: object) -> None:
        pass

    async def update_weights(
        self, weights: Iterable[Weight] | AsyncIterable[Weight], global_steps: int, **_: object
    ) -> None:
        arrays = {name: tensor.numpy() async for name, tensor in ensure_async_iterator(weights)}
        await ray.get_actor(SERVER_NAME).load.remote(arrays, global_steps)

    # There is no device memory to share with the trainer.
    async def resume(self, tags: list[str]) -> None:
        pass

    async def release(self) -> None:
        pass
