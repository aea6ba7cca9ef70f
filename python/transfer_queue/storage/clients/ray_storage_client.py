"""Ray's object store."""

import contextlib
import logging
from collections.abc import Iterator, Mapping
from typing import Any

import numpy

from headrace import StoreFullError, UnavailableError, _ray

from ..._backends.relay import IS_GUEST
from ..._backends.servers import require_package
from ..._wiring.configuration import RAY_NAMESPACE
from ._blobs import Blob, BlobClient, BlobStore, gather, size_of
from .base import StorageClientFactory

# Set by `init`: the name of the keeper, and the address of its cluster.
KEEPER, CLUSTER = "keeper", "ray_address"


class Keeper:
    """An actor. An object ends with the process that put it, so a writer has the keeper on its node put it again.

    The first keeper also knows all keys, and starts the others. Ray restarts one that dies, empty.
    """

    def __init__(self) -> None:
        self._objects: dict[str, Any] = {}
        self._others: dict[str, Any] = {}

    def keeper_on(self, node: str) -> Any:
        """`None` if it is this one, which also stands in where Ray would start no other."""
        import ray

        if node == ray.get_runtime_context().get_node_id() or node in _ray.draining_nodes():
            return None
        if node not in self._others:
            self._others.setdefault(node, _keeper_class().options(**_ray.kept_on(node)).remote())
        return self._others[node]

    def adopt(self, values: list[Any]) -> list[Any]:
        import ray

        return [ray.put(value) for value in values]

    def keep(self, keys: list[str], references: list[Any]) -> None:
        self._objects.update(zip(keys, references, strict=True))

    def find(self, keys: list[str]) -> list[Any]:
        return [self._objects.get(key) for key in keys]

    def drop(self, keys: list[str]) -> None:
        for key in keys:
            self._objects.pop(key, None)


def _keeper_class() -> Any:
    import ray

    options: dict[str, Any] = {"num_cpus": 0, "max_concurrency": 4}
    return ray.remote(**options)(Keeper)


def start_keeper(name: str) -> Any:
    require_package("ray", "RayStore", "ray", "ray")
    import ray

    # Ray would choose any node, and all values would be lost with that one.
    here = _ray.kept_on(_ray.Nodes(None, None).home().id)
    keeper = _keeper_class().options(name=name, namespace=RAY_NAMESPACE, get_if_exists=True, **here).remote()
    ray.get(keeper.find.remote([]), timeout=_ray.START_SECONDS_MAX)
    return keeper


class RayStore(BlobStore):
    name = "RayStore"

    @classmethod
    def can_open_here(cls) -> bool:
        """A process that has not joined Ray is left so."""
        return super().can_open_here() and _ray.is_running()

    def __init__(self, settings: Mapping[str, Any]) -> None:
        require_package("ray", "RayStore", "ray", "ray")
        import ray

        if settings.get(IS_GUEST) and not ray.is_initialized():
            if not settings.get(CLUSTER):
                raise UnavailableError("RayStore needs Ray; call ray.init() first")
            ray.init(settings[CLUSTER], log_to_driver=False, logging_level=logging.ERROR)
        try:
            name = settings.get(KEEPER)
            self._keeper = ray.get_actor(name, RAY_NAMESPACE) if name else start_keeper("RayObjectRefStorage")
        except ValueError as error:
            raise UnavailableError("RayStore's actor has ended, and its values with it; call init() anew") from error
        with _using_ray("connect"):
            self._nearest = self._find_nearest(ray)

    def _find_nearest(self, ray: Any) -> Any:
        return ray.get(self._keeper.keeper_on.remote(ray.get_runtime_context().get_node_id())) or self._keeper

    def write(self, keys: list[str], blobs: list[Blob]) -> None:
        with _using_ray("write") as ray:
            values = [numpy.empty(size_of(blob), numpy.uint8) for blob in blobs]
            for blob, value in zip(blobs, values, strict=True):
                gather(blob, value)
            try:
                references = ray.get(self._nearest.adopt.remote(values))
            except ray.exceptions.RayActorError:
                # The other keepers end with the first, and its successor starts new ones.
                self._nearest = self._find_nearest(ray)
                references = ray.get(self._nearest.adopt.remote(values))
            ray.get(self._keeper.keep.remote(keys, references))

    def read(self, keys: list[str], sizes: list[int | None]) -> list[Any]:
        with _using_ray("read") as ray:
            references = ray.get(self._keeper.find.remote(keys))
            found = iter(ray.get([reference for reference in references if reference is not None]))
            return [None if reference is None else next(found).copy() for reference in references]

    def delete(self, keys: list[str]) -> None:
        with _using_ray("clear") as ray:
            ray.get(self._keeper.drop.remote(keys))

    def close(self) -> None:
        del self._keeper, self._nearest


@contextlib.contextmanager
def _using_ray(action: str) -> Iterator[Any]:
    import ray

    # Any call would start another Ray.
    if not ray.is_initialized():
        raise UnavailableError(f"RayStore could not {action}: Ray has been shut down")
    try:
        yield ray
    except (ray.exceptions.ObjectStoreFullError, ray.exceptions.OutOfDiskError) as error:
        raise StoreFullError("Ray's object store has no room; clear rows, or raise object_store_memory") from error
    except ray.exceptions.RayError as error:
        raise UnavailableError(f"RayStore could not {action}; an actor or a node of Ray has ended: {error}") from error


@StorageClientFactory.register("RayStorageClient")
class RayStorageClient(BlobClient):
    store_class = RayStore
