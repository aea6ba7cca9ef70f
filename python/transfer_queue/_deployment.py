"""Finds or starts a deployment: at `HEADRACE_ADDRESS` if that is set, else on Ray, else in this process."""

import importlib.util
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import headrace
from headrace._client import ADDRESS_VARIABLE

from . import _config
from ._server_info import describe_server
from .utils.enum_utils import Role


@dataclass
class Deployment:
    config: Any
    # Its actor, or whatever stands in for one.
    controller: Any
    units: dict[str, Any] = field(default_factory=dict)
    # Set in the process that started it.
    stop: Callable[[], None] | None = None
    process: int = field(default_factory=os.getpid)


def find() -> Deployment | None:
    if address := os.environ.get(ADDRESS_VARIABLE):
        return _at(address, _config.over_defaults(None))
    if _has_ray():
        from . import _ray_deployment

        return _ray_deployment.find()
    return None


def find_or_start(conf: Any) -> tuple[Deployment, bool]:
    """Also says whether `conf` was used."""
    if address := os.environ.get(ADDRESS_VARIABLE):
        return _at(address, _config.over_defaults(conf)), conf is not None
    if _has_ray():
        from . import _ray_deployment

        deployment = _ray_deployment.find_or_start(conf)
        return deployment, deployment.stop is not None
    return _embed(_config.over_defaults(conf)), True


def _has_ray() -> bool:
    return sys.modules["ray"] is not None if "ray" in sys.modules else importlib.util.find_spec("ray") is not None


def _at(address: str, config: Any) -> Deployment:
    # Fails with a clear error if the address is malformed, or nobody is there.
    headrace.connect(address).close()
    config.controller.zmq_info = describe_server(Role.CONTROLLER, address, None)
    config.backend[_config.BACKEND].zmq_info = {}
    return Deployment(config, controller=address)


def _embed(config: Any) -> Deployment:
    server = headrace.serve(config.backend[_config.BACKEND].get("memory"))
    # Child processes find it by this.
    os.environ[ADDRESS_VARIABLE] = server.address

    def stop() -> None:
        if os.environ.get(ADDRESS_VARIABLE) == server.address:
            del os.environ[ADDRESS_VARIABLE]
        server.close()

    deployment = _at(server.address, config)
    deployment.stop = stop
    return deployment
