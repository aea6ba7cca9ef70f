"""Ray's object store."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from headrace import StoreFullError, UnavailableError, _ray

from ..._backends.relay import IS_GUEST
from ..._backends.servers import require_package
from ..._wiring.configuration import RAY_NAMESPACE
from ._blobs import Blob, BlobClient, BlobStore, gather, size_of
from .base import StorageClientFactory

# Set by `init`: the name of the keeper, and the address of its cluster.
KEEPER, CLUSTER = "keeper", "ray_address"
_HAND_WIRED_KEEPER = "RayObjectRefStorage"
_WHOM = "RayStore's actor"
# Of keepers, during one call. It may be the call that ends them.
_DEATHS_MAX = 3
# The owner takes a second to replace the first keeper, unless it has died too.
_SUCCESSION_SECONDS_MAX = 60.0

T = TypeVar("T")


def start_keepers(name: str) -> "_ray.Succession | None":
    require_package("ray", "RayStore", "ray", "ray")
    from ..._backends import keepers

    return keepers.start_keepers(name)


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
        self._name = settings.get(KEEPER) or _HAND_WIRED_KEEPER
        self._owned = None if settings.get(KEEPER) else start_keepers(self._name)
        self._keeper = self._nearest = None
        with _using_ray("connect"):
            self._with_keepers(lambda *_: None)

    def _with_keepers(self, action: Callable[[Any, Any], T]) -> T:
        """`action` gets the first keeper and this node's. It is repeated with the successor of one that has died."""
        for _ in range(_DEATHS_MAX):
            with contextlib.suppress(_ray.ActorEndedError):
                return action(*self._find_keepers())
            self._nearest = None
        return action(*self._find_keepers())

    def _find_keepers(self) -> tuple[Any, Any]:
        import ray

        if (nearest := self._nearest) is None:
            first = _ray.find_successor(self._name, RAY_NAMESPACE, time.monotonic() + _SUCCESSION_SECONDS_MAX)
            if first is None:
                raise UnavailableError(f"{_WHOM} has ended, and its values with it; call init() anew")
            nearest = _call(first.keeper_on, ray.get_runtime_context().get_node_id()) or first
            self._keeper, self._nearest = first, nearest
        return self._keeper, nearest

    def write(self, keys: list[str], blobs: list[Blob]) -> None:
        import numpy

        def store(first: Any, nearest: Any) -> None:
            if not _call(first.keep, keys, _call(nearest.adopt, values), _ray.id_of(nearest)):
                raise _ray.ActorEndedError(f"{_WHOM} on this node has ended")

        with _using_ray("write"):
            values = [numpy.empty(size_of(blob), numpy.uint8) for blob in blobs]
            for blob, value in zip(blobs, values, strict=True):
                gather(blob, value)
            self._with_keepers(store)

    def read(self, keys: list[str], sizes: list[int | None]) -> list[Any]:
        with _using_ray("read") as ray:
            references = self._with_keepers(lambda first, _: _call(first.find, keys))
            found = iter(ray.get([reference for reference in references if reference is not None]))
            return [None if reference is None else next(found).copy() for reference in references]

    def delete(self, keys: list[str]) -> None:
        with _using_ray("clear"):
            self._with_keepers(lambda first, _: _call(first.drop, keys))

    def close(self) -> None:
        self._keeper = self._nearest = None
        if self._owned is not None:
            self._owned.end()


def _call(method: Any, *arguments: Any) -> Any:
    return _ray.answer(lambda: method.remote(*arguments), _WHOM, time.monotonic() + _ray.START_SECONDS_MAX)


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
