"""Starts the actors that own RayStore's objects."""

import contextlib
import secrets
from typing import Any

from ..clients.ray_storage_client import CLUSTER, KEEPER, start_keepers
from .provider import StorageBootstrapProvider


@StorageBootstrapProvider.register_provider("RayStore")
def initialize_ray_storage(conf: Any) -> contextlib.ExitStack:
    name = f"RayObjectRefStorage#{secrets.token_hex(4)}"
    keepers, started = start_keepers(name), contextlib.ExitStack()

    import ray

    assert keepers is not None, "the name is new"
    started.callback(keepers.end)
    conf.backend.RayStore[KEEPER], conf.backend.RayStore[CLUSTER] = name, ray.get_runtime_context().gcs_address
    return started
