"""A deployment on Ray: a named controller actor, and a storage unit actor on every eligible node."""

import contextlib
import functools
import time
from typing import Any

from ray import cloudpickle

from headrace import _ray
from headrace._ray import START_SECONDS_MAX, Contact, Fleet, Node, Nodes, answer

from .._control.configurator import Configurator, sampler_from
from .._wiring import configuration
from .._wiring.addresses import address_of, describe_server
from .._wiring.configuration import RAY_NAMESPACE
from ..controller import TransferQueueController
from ..storage.simple_storage import SimpleStorageUnit
from ..utils.enum_utils import Role
from ..utils.logging_utils import get_logger
from . import backend_setup
from .record import Deployment

CONTROLLER_NAME = "TransferQueueController"
_UNIT_PREFIX = "TransferQueueStorageUnit"
_WHOM = f"the actor {CONTROLLER_NAME}"

# For forked children, which cannot ask Ray.
_latest_config: Any = None


def find() -> Deployment | None:
    """Waits for a deployment that another process is starting, or whose controller is restarting."""
    if _latest_config is not None and _ray.has_inherited_ray():
        return Deployment(_latest_config, controller=address_of(_latest_config.controller.zmq_info))
    _ray.require_own_ray("call init() before the fork")
    found = _ray.find_ready(CONTROLLER_NAME, RAY_NAMESPACE, "get_config", _WHOM, time.monotonic() + START_SECONDS_MAX)
    if found is None:
        return None
    controller, config = found
    return _keep_for_forks(Deployment(config, controller, is_ending=_is_unlisted))


def find_or_start(conf: Any) -> Deployment:
    while True:
        if deployment := find() or _start(configuration.over_defaults(conf)):
            return deployment


def _start(config: Any) -> Deployment | None:
    """`None` if another process was first."""
    block, has_units = config.backend.SimpleStorage, not configuration.has_backend(config)
    sampler = sampler_from(config.controller.sampler)
    settings = configuration.controller_settings(config)
    folder = settings["data_dir"]
    unit_settings = configuration.unit_settings(block, folder)
    nodes = Nodes(block.required_node_resource, block.get("advertise"))
    if has_units:
        nodes.require_eligible()

    def start_controller(options: dict[str, Any], contact: Contact, whole: dict[str, Any] | None) -> Any:
        actor_class = TransferQueueController.options(**options)
        return actor_class.remote(sampler=sampler, polling_mode=config.controller.polling_mode, _place=(contact, whole))

    def start_unit(options: dict[str, Any], node: Node) -> Any:
        return SimpleStorageUnit.options(**options).remote(_place=(contact, node, unit_settings))

    place, equip = (CONTROLLER_NAME, RAY_NAMESPACE, nodes), functools.partial(_give_sampler, cloudpickle.dumps(sampler))
    if not (fleet := Fleet.start_controller(*place, None, settings, start_controller, equip=equip)):
        return None
    controller, contact, deadline = fleet.controller, fleet.contact, time.monotonic() + START_SECONDS_MAX
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(_ray.SavedSettings(RAY_NAMESPACE, contact.address).discard)
        cleanup.callback(fleet.close)
        if has_units:
            fleet.define_units(nodes, _UNIT_PREFIX, start_unit)
            fleet.start_units()
        config.controller.zmq_info = answer(controller.get_zmq_server_info.remote, _WHOM, deadline)
        if config.metrics.enabled:
            port = config.metrics.port
            config.metrics.endpoint = answer(lambda: controller.start_metrics.remote(port), _WHOM, deadline)
        if has_units:
            addresses, storage = fleet.wait(deadline), fleet.units
            block.zmq_info = {name: describe_server(Role.STORAGE, at, contact.token) for name, at in addresses.items()}
            fleet.watch()
        else:
            storage = backend_setup.start(config, cleanup)
        answer(lambda: controller.store_packed_config.remote(*_ray.pack(config)), _WHOM, deadline)
        get_logger(__name__).info("to watch this deployment, run: headrace top %s", contact.address)
        return _keep_for_forks(Deployment(config, controller, storage, cleanup.pop_all().close, is_ending=_is_orphaned))


def _give_sampler(pickled: bytes, contact: Contact, cleanup: contextlib.ExitStack) -> None:
    """To a server in this process. A user's sampler runs here too, to miss nothing while the actor restarts."""
    # A new server counts rows from 0 again, so the batches that a registered sampler has kept would name other rows.
    _ray.SavedSettings(RAY_NAMESPACE, contact.address).forget("sampler_memory")
    configurator = cleanup.enter_context(contextlib.closing(Configurator(contact.connect())))
    configurator.set_sampler(cloudpickle.loads(pickled))


def _keep_for_forks(deployment: Deployment) -> Deployment:
    global _latest_config
    _latest_config = deployment.config
    return deployment


def _is_unlisted() -> bool:
    """`ray.kill` returns before the actor's process has ended."""
    return _ray.is_running() and _ray.find_actor(CONTROLLER_NAME, RAY_NAMESPACE) is None


def _is_orphaned() -> bool:
    """In the owner, whose server outlasts `ray.shutdown` by a moment."""
    return not _ray.is_running() or _is_unlisted()
