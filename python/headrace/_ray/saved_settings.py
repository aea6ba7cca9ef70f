"""What a controller's actor has been told since it was made. Ray repeats only the constructor at a restart."""

from typing import Any

import ray
from ray import cloudpickle
from ray.experimental import internal_kv

from .hosting import has_restarted

_ROOT = "controller/"


class SavedSettings:
    """In Ray's key-value store, under the address of the controller."""

    def __init__(self, namespace: str, address: str) -> None:
        self._namespace = namespace
        self._prefix = f"{_ROOT}{address}/"

    def recall(self, *names: str) -> dict[str, Any]:
        """In the actor, as it starts."""
        if not has_restarted():
            # A namespace has one such controller, so what is there was left by a creator that crashed.
            internal_kv._internal_kv_del(_ROOT, del_by_prefix=True, namespace=self._namespace)
            return {}
        kept = {name: internal_kv._internal_kv_get(self._prefix + name, namespace=self._namespace) for name in names}
        return {name: cloudpickle.loads(pickled) for name, pickled in kept.items() if pickled is not None}

    def keep(self, name: str, value: Any) -> None:
        internal_kv._internal_kv_put(self._prefix + name, cloudpickle.dumps(value), namespace=self._namespace)

    def forget(self, name: str) -> None:
        internal_kv._internal_kv_del(self._prefix + name, namespace=self._namespace)

    def discard(self) -> None:
        if ray.is_initialized():
            internal_kv._internal_kv_del(self._prefix, del_by_prefix=True, namespace=self._namespace)
