"""Chooses where the deployment is: at `HEADRACE_ADDRESS` if that is set, else on Ray, else in this process."""

import os
from typing import Any

from headrace import _ray

from .._wiring import configuration
from . import without_ray
from .record import Deployment
from .without_ray import ADDRESS_VARIABLE


def find() -> Deployment | None:
    if address := os.environ.get(ADDRESS_VARIABLE):
        return without_ray.find_or_start(address, None)
    if _ray.is_installed():
        from . import on_ray

        return on_ray.find()
    return None


def find_on_running_ray() -> Deployment | None:
    """Unlike `find`, this never starts Ray."""
    return find() if _ray.is_running() and not os.environ.get(ADDRESS_VARIABLE) else None


def find_or_start(conf: Any) -> Deployment:
    if address := os.environ.get(ADDRESS_VARIABLE):
        return without_ray.find_or_start(address, conf)
    if _ray.is_installed():
        from . import on_ray

        return on_ray.find_or_start(conf)
    return without_ray.embed(configuration.over_defaults(conf))
