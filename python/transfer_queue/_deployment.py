"""Finds or starts a deployment: at `HEADRACE_ADDRESS` if that is set, else on Ray, else in this process."""

import contextlib
import importlib.util
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import headrace
from headrace import _native
from headrace._client import ADDRESS_VARIABLE
from headrace._ray import forks  # noqa: F401  (It has to see the forks that come before the first `init`.)

from . import _config
from ._backends import starting
from ._governor import Governor, sampler_from
from ._server_info import address_of, describe_server
from .storage.bootstrap.provider import IS_BORROWED
from .utils.enum_utils import Role


@dataclass
class Deployment:
    config: Any
    # Its actor, or whatever stands in for one.
    controller: Any
    # The units' actors by name, or the handles of a backend's servers.
    storage: Any = field(default_factory=dict)
    # Set in the process that started it.
    stop: Callable[[], None] | None = None
    process: int = field(default_factory=os.getpid)
    # Whether it has been told to end, although it may still answer.
    is_ending: Callable[[], bool] = lambda: False
    # Whether the controller was there before it, and so stays after it.
    has_lasting_controller: bool = False

    @property
    def leaves_values_behind(self) -> bool:
        """In a backend that outlasts it, with no controller left that knows of them."""
        backend = self.config.backend
        return not self.has_lasting_controller and bool(backend[backend.storage_backend].get(IS_BORROWED))


def find() -> Deployment | None:
    if address := os.environ.get(ADDRESS_VARIABLE):
        return _at(address, starting.inherited_config(None))
    if _has_ray():
        from . import _ray_deployment

        return _ray_deployment.find()
    return None


def find_on_running_ray() -> Deployment | None:
    """Unlike `find`, this never starts Ray."""
    ray = sys.modules.get("ray")
    return find() if ray is not None and ray.is_initialized() and not os.environ.get(ADDRESS_VARIABLE) else None


def find_or_start(conf: Any) -> Deployment:
    """A server at `HEADRACE_ADDRESS` counts as started by the first live process that gives it a configuration."""
    if address := os.environ.get(ADDRESS_VARIABLE):
        governed = None if conf is None else _govern(_at(address, _config.over_defaults(conf)))
        if governed is None or governed.stop is None:
            return _at(address, starting.inherited_config(conf))
        return replace(governed, has_lasting_controller=True)
    if _has_ray():
        from . import _ray_deployment

        return _ray_deployment.find_or_start(conf)
    return _embed(_config.over_defaults(conf))


def _has_ray() -> bool:
    return sys.modules["ray"] is not None if "ray" in sys.modules else importlib.util.find_spec("ray") is not None


def _at(address: str, config: Any) -> Deployment:
    # Fails with a clear error if the address is malformed, or nobody is there.
    headrace.connect(address).close()
    config.controller.zmq_info = describe_server(Role.CONTROLLER, address, None)
    config.backend[_config.BACKEND].zmq_info = {}
    return Deployment(config, controller=address)


def _govern(deployment: Deployment) -> Deployment:
    settings = deployment.config.controller
    if governor := Governor.claim(settings.zmq_info, sampler_from(settings.sampler), settings.polling_mode):
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(governor.close)
            if (metrics := deployment.config.metrics).enabled:
                exporter = _native.Exporter(address_of(settings.zmq_info), None, f"127.0.0.1:{metrics.port}")
                cleanup.callback(exporter.stop)
                metrics.endpoint = exporter.address
            if _config.has_backend(deployment.config):
                deployment.storage = starting.start(deployment.config, cleanup)
                starting.export(deployment.config, cleanup)
            deployment.stop = cleanup.pop_all().close
    return deployment


def _embed(config: Any) -> Deployment:
    with contextlib.ExitStack() as cleanup:
        settings = _config.unit_settings(config.backend[_config.BACKEND]) | _config.controller_settings(config)
        native = _native.Server("all", **settings)
        server = cleanup.enter_context(headrace.Server(native, None))
        deployment = _govern(_at(server.address, config))
        if deployment.stop is not None:
            cleanup.callback(deployment.stop)
        # Child processes find it by this.
        os.environ[ADDRESS_VARIABLE] = server.address
        cleanup.callback(os.environ.pop, ADDRESS_VARIABLE, None)
        deployment.stop = cleanup.pop_all().close
    return deployment
