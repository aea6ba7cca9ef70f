"""Starts the actor that owns RayStore's objects."""

import contextlib
import secrets
from typing import Any

from headrace import _ray

from ..clients.ray_storage_client import CLUSTER, KEEPER, start_keeper
from .provider import StorageBootstrapProvider


@StorageBootstrapProvider.register_provider("RayStore")
def initialize_ray_storage(conf: Any) -> contextlib.ExitStack:
    name = f"RayObjectRefStorage#{secrets.token_hex(4)}"
    keeper, started = start_keeper(name), contextlib.ExitStack()

    import ray

    started.callback(_ray.kill, [keeper])
    conf.backend.RayStore[KEEPER], conf.backend.RayStore[CLUSTER] = name, ray.get_runtime_context().gcs_address
    return started
