"""A deployment on Ray: a named controller actor, and a storage unit actor on every eligible node."""

import contextlib
import time
from collections.abc import Iterable
from typing import Any

import ray
from ray.exceptions import RayActorError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from headrace import UnavailableError

from . import _config
from ._backends import starting
from ._deployment import Deployment
from ._governor import sampler_from
from .controller import TransferQueueController
from .storage.simple_storage import SimpleStorageUnit

CONTROLLER_NAME = "TransferQueueController"
NAMESPACE = "transfer_queue"
# A cluster that has to fetch a runtime environment can take minutes to start an actor.
START_SECONDS_MAX = 600.0


def find() -> Deployment | None:
    """Waits for a deployment that another process is starting."""
    deadline = time.monotonic() + START_SECONDS_MAX
    while controller := _actor(CONTROLLER_NAME):
        # An actor that is dying keeps its name for a moment.
        with contextlib.suppress(RayActorError):
            config = _wait(controller.get_config.remote(), deadline)
            if config is not None:
                return Deployment(config, controller, is_ending=_is_unlisted)
        if time.monotonic() > deadline:
            raise UnavailableError(f"the actor {CONTROLLER_NAME} got no configuration in {START_SECONDS_MAX:g} s")
        time.sleep(0.05)
    return None


def find_or_start(conf: Any) -> Deployment:
    while True:
        if deployment := find() or _start(_config.over_defaults(conf)):
            return deployment


def _start(config: Any) -> Deployment | None:
    """`None` if another process was first."""
    block = config.backend[_config.BACKEND]
    sampler = sampler_from(config.controller.sampler)
    nodes = [] if _config.has_backend(config) else _eligible_nodes(block.required_node_resource)
    try:
        actor_class = TransferQueueController.options(name=CONTROLLER_NAME, namespace=NAMESPACE)
        controller = actor_class.remote(sampler=sampler, polling_mode=config.controller.polling_mode)
    except ValueError:
        if _actor(CONTROLLER_NAME) is None:
            raise
        return None

    deadline = time.monotonic() + START_SECONDS_MAX
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(kill, [controller])
        if _config.has_backend(config):
            config.controller.zmq_info = _wait(controller.get_zmq_server_info.remote(), deadline)
            storage = starting.start(config, cleanup)
        else:
            storage = _start_units(block, nodes, cleanup, deadline)
            config.controller.zmq_info = _wait(controller.get_zmq_server_info.remote(), deadline)
        _wait(controller.store_config.remote(config), deadline)
        return Deployment(config, controller, storage, cleanup.pop_all().close, is_ending=_is_unlisted)


def _start_units(block: Any, nodes: list[str], cleanup: contextlib.ExitStack, deadline: float) -> dict[str, Any]:
    units: dict[str, Any] = {}
    cleanup.callback(kill, units.values())
    for index, node in enumerate(nodes):
        name = f"TransferQueueStorageUnit#{index}"
        units[name] = _start_unit(name, node, {"memory": block.get("memory")})
    infos = _wait([unit.get_zmq_server_info.remote() for unit in units.values()], deadline)
    block.zmq_info = dict(zip(units, infos, strict=True))
    return units


def _start_unit(name: str, node: str, config: dict[str, Any]) -> Any:
    # One that is still there has lost its controller.
    if orphan := _actor(name):
        ray.kill(orphan)
    return SimpleStorageUnit.options(name=name, namespace=NAMESPACE, scheduling_strategy=on_node(node)).remote(config)


def on_node(node: str) -> Any:
    return NodeAffinitySchedulingStrategy(node, soft=False)


def _eligible_nodes(resource: str | None) -> list[str]:
    live = [node for node in ray.nodes() if node["Alive"]]
    nodes = sorted(node["NodeID"] for node in live if resource is None or node["Resources"].get(resource, 0) > 0)
    if not nodes:
        raise ValueError(f"no live Ray node has the required_node_resource {resource!r}")
    return nodes


def _actor(name: str) -> Any:
    try:
        return ray.get_actor(name, namespace=NAMESPACE)
    except ValueError:
        return None


def _is_unlisted() -> bool:
    """`ray.kill` returns before the actor's process has ended."""
    return ray.is_initialized() and _actor(CONTROLLER_NAME) is None


def _wait(references: Any, deadline: float) -> Any:
    try:
        return ray.get(references, timeout=max(deadline - time.monotonic(), 1.0))
    except RayTaskError as error:
        raise error.cause from None


def kill(actors: Iterable[Any]) -> None:
    # After `ray.shutdown` the actors are gone, and `ray.kill` would start another Ray.
    if ray.is_initialized():
        for actor in actors:
            with contextlib.suppress(ValueError, ray.exceptions.RayError):
                ray.kill(actor)
