"""Moves verl's weights from its actor to its rollout workers.

For each transfer verl calls `prepare` on all workers, `build_topology` in its driver, and on all workers
`init_process_group`, then `send_weights` or `receive_weights`, and `finalize`.
"""

import os
import secrets
from collections.abc import AsyncIterator, Iterable
from typing import Any, NamedTuple

import torch
from verl import checkpoint_engine
from verl.utils.device import get_device_name, get_torch_device

from .. import ray
from .._client import ADDRESS_VARIABLE, Client, connect
from .._errors import InvalidInputError, UnavailableError
from .._weights import Weights

# Those that this process has started, by name. They end with it.
_deployments: dict[str, ray.Deployment] = {}


class Transfer(NamedTuple):
    """What the sender tells all others."""

    model: str
    # Not verl's step, which may be `None`, or come twice.
    version: int
    address: str | None
    deployment: str | None
    # For a deployment that the driver is to start.
    settings: dict[str, Any] | None


@checkpoint_engine.CheckpointEngineRegistry.register("headrace")
class CheckpointEngine(checkpoint_engine.CheckpointEngine):  # type: ignore[misc]
    """verl makes it. The keywords after `is_master` come from its `engine_kwargs.headrace`.

    Args:
        bucket_size: Not used, since tensors are staged in pieces of their own.
        address: The deployment to use. The default is `HEADRACE_ADDRESS`.
        deployment: Or its name, as for `headrace.ray.connect`. With neither, verl's driver starts one.
        memory: Each unit's budget in that case.
        timeout: Seconds that a rollout worker waits for the weights.
    """

    def __init__(
        self,
        bucket_size: int,
        is_master: bool = False,
        address: str | None = None,
        deployment: str | None = None,
        memory: int | str | None = None,
        timeout: float = 1800,
    ) -> None:
        if address and deployment:
            raise InvalidInputError("give the checkpoint engine an `address` or a `deployment`, not both")
        address = None if deployment else address or os.environ.get(ADDRESS_VARIABLE) or None
        if memory is not None and (address or deployment):
            raise InvalidInputError(
                f"`memory` is for a deployment of the engine's own, not for {address or deployment!r}"
            )
        # Several jobs may share a deployment.
        model = f"verl-{secrets.token_hex(4)}"
        settings = None if address or deployment else {"memory": memory}
        self._transfer = Transfer(model, 0, address, None if address else deployment or model, settings)
        self._is_sender = is_master
        self._timeout = timeout
        self._client: Client | None = None

    def prepare(self) -> dict[str, Any]:
        # It skips a number, so that nobody takes what a failed transfer has left for this one.
        return {"transfer": self._transfer._replace(version=self._transfer.version + 1)}

    @classmethod
    def build_topology(
        cls, actor_wg_world_size: int, rollout_world_size: int, metadata: list[dict[str, Any]]
    ) -> tuple[dict[str, list[Any]], dict[str, list[Any]]]:
        transfer = metadata[0]["transfer"]
        if transfer.settings is not None and transfer.deployment not in _deployments:
            _deployments[transfer.deployment] = ray.start(transfer.deployment, data_dir=False, **transfer.settings)
        elif transfer.settings is not None:
            # A node may have joined.
            _deployments[transfer.deployment].wait()
        senders = [rank == 0 for rank in range(actor_wg_world_size)]
        return (
            {"transfer": [transfer] * actor_wg_world_size, "is_sender": senders},
            {"transfer": [transfer] * rollout_world_size, "is_sender": [False] * rollout_world_size},
        )

    def init_process_group(self, transfer: Transfer, is_sender: bool) -> None:
        if (transfer.address, transfer.deployment) != (self._transfer.address, self._transfer.deployment):
            self._client = None
        self._transfer, self._is_sender = transfer, is_sender
        try:
            self._weights().version()
        except UnavailableError:
            # A controller that has restarted refuses its earlier clients.
            self._client = None

    async def send_weights(self, weights: Iterable[tuple[str, torch.Tensor]], global_steps: int | None = None) -> None:
        version = self._next_version()
        with torch.no_grad():
            if self._is_sender:
                await self._weights().remove_async()
                await self._weights().publish_async(weights, version, metadata={"global_steps": global_steps}, keep=1)
            else:
                # Making each tensor takes all of the actor's ranks.
                for _ in weights:
                    pass

    async def receive_weights(self, global_steps: int | None = None) -> AsyncIterator[tuple[str, torch.Tensor]]:
        # verl names a device even where there is none.
        device = get_device_name() if get_torch_device().is_available() else None
        opening = self._weights().open_async(version=self._next_version(), device=device, timeout=self._timeout)
        async with opening as opened:
            async for item in opened.items_async():
                yield item

    def finalize(self) -> None:
        if self._is_sender:
            self._weights().remove()

    def _next_version(self) -> int:
        self._transfer = self._transfer._replace(version=self._transfer.version + 1)
        return self._transfer.version

    def _weights(self) -> Weights:
        if self._client is None:
            deployment = self._transfer.deployment
            self._client = connect(self._transfer.address) if deployment is None else ray.connect(deployment)
        weights = self._client.weights(self._transfer.model)
        # verl skips `finalize` after an error, and no other job knows the name.
        weights._ends_with_client = True
        return weights
