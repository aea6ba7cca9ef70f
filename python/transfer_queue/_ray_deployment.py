"""A deployment on Ray: a named controller actor, and a storage unit actor on every eligible node."""

import contextlib
import time
from typing import Any

import ray
from omegaconf import OmegaConf

from headrace._ray.actors import START_SECONDS_MAX, ActorEndedError, answer, find_actor, kept_on, pause
from headrace._ray.addresses import Contact, default_token, lasting_port
from headrace._ray.fleet import Fleet
from headrace._ray.forks import has_inherited_ray, require_own_ray
from headrace._ray.nodes import Nodes

from . import _config
from ._backends import starting
from ._deployment import Deployment
from ._governor import sampler_from
from ._keepsakes import Keepsakes
from ._server_info import address_of, describe_server
from .controller import TransferQueueController
from .storage.simple_storage import SimpleStorageUnit
from .utils.enum_utils import Role
from .utils.logging_utils import get_logger

CONTROLLER_NAME = "TransferQueueController"
NAMESPACE = "transfer_queue"
_UNIT_PREFIX = "TransferQueueStorageUnit"
_WHOM = f"the actor {CONTROLLER_NAME}"

# For forked children, which cannot ask Ray.
_latest_config: Any = None


def find() -> Deployment | None:
    """Waits for a deployment that another process is starting, or whose controller is restarting."""
    if _latest_config is not None and has_inherited_ray():
        return Deployment(_latest_config, controller=address_of(_latest_config.controller.zmq_info))
    require_own_ray("call init() before the fork")
    deadline = time.monotonic() + START_SECONDS_MAX
    while controller := find_actor(CONTROLLER_NAME, NAMESPACE):
        # An actor that is dying keeps its name for a moment.
        with contextlib.suppress(ActorEndedError):
            if (config := answer(controller.get_config.remote, _WHOM, deadline)) is not None:
                return _noted(Deployment(config, controller, is_ending=_is_unlisted))
        pause(deadline, f"{_WHOM} got no configuration in {START_SECONDS_MAX:g} s")
    return None


def find_or_start(conf: Any) -> Deployment:
    while True:
        if deployment := find() or _start(_config.over_defaults(conf)):
            return deployment


def _start(config: Any) -> Deployment | None:
    """`None` if another process was first."""
    block, has_units = config.backend[_config.BACKEND], not _config.has_backend(config)
    sampler, nodes = (
        sampler_from(config.controller.sampler),
        Nodes(block.required_node_resource, block.get("advertise")),
    )
    if has_units:
        nodes.require_eligible()
    own, port = nodes.own(), lasting_port()
    contact = Contact(own.address(port), default_token())
    try:
        actor_class = TransferQueueController.options(name=CONTROLLER_NAME, namespace=NAMESPACE, **kept_on(own.id))
        place = contact, {**own.listening(port), **_config.controller_settings(config)}
        controller = actor_class.remote(sampler=sampler, polling_mode=config.controller.polling_mode, _place=place)
    except ValueError:
        if find_actor(CONTROLLER_NAME, NAMESPACE) is None:
            raise
        return None

    deadline, fleet = time.monotonic() + START_SECONDS_MAX, Fleet(controller, CONTROLLER_NAME, NAMESPACE, contact)
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(Keepsakes(contact.address).discard)
        cleanup.callback(fleet.close)
        if has_units:
            _start_units(fleet, nodes, contact, block)
        config.controller.zmq_info = answer(controller.get_zmq_server_info.remote, _WHOM, deadline)
        if config.metrics.enabled:
            port = config.metrics.port
            config.metrics.endpoint = answer(lambda: controller.start_metrics.remote(port), _WHOM, deadline)
        if has_units:
            addresses, storage = fleet.wait(deadline), fleet.units
            block.zmq_info = {name: describe_server(Role.STORAGE, at, contact.token) for name, at in addresses.items()}
            fleet.watch()
        else:
            storage = starting.start(config, cleanup)
        answer(lambda: controller.store_config.remote(config), _WHOM, deadline)
        get_logger(__name__).info("to watch this deployment, run: headrace top %s", contact.address)
        return _noted(Deployment(config, controller, storage, cleanup.pop_all().close, is_ending=_is_unlisted))


def _noted(deployment: Deployment) -> Deployment:
    global _latest_config
    _latest_config = deployment.config
    return deployment


def _start_units(fleet: Fleet, nodes: Nodes, contact: Contact, block: Any) -> None:
    # A plain dict spares each unit the import of omegaconf.
    plain = OmegaConf.to_container(block)
    fleet.start_units(
        nodes,
        _UNIT_PREFIX,
        lambda options, node: SimpleStorageUnit.options(**options).remote(plain, _place=(contact, node)),
    )


def _is_unlisted() -> bool:
    """`ray.kill` returns before the actor's process has ended."""
    return ray.is_initialized() and find_actor(CONTROLLER_NAME, NAMESPACE) is None
