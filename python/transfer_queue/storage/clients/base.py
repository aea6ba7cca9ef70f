"""The interface of a key-value backend."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

Client = TypeVar("Client", bound="type[StorageKVClient]")


class StorageKVClient(ABC):
    """Its methods block, and may be called from several threads at once."""

    def __init__(self, config: Any) -> None:
        self.config = config

    @abstractmethod
    def put(self, keys: list[str], values: list[Any]) -> list[Any] | None:
        """Store the values. It may return a token for each, which `get` and `clear` get as `custom_backend_meta`."""

    @abstractmethod
    def get(
        self, keys: list[str], shapes: Any = None, dtypes: Any = None, custom_backend_meta: Any = None
    ) -> list[Any]:
        """One value for each key. It should raise if one is missing."""

    @abstractmethod
    def clear(self, keys: list[str], custom_backend_meta: Any = None) -> None:
        """Remove the values. Unknown keys are to be ignored."""

    def _undo_put(self, keys: list[str]) -> None:
        """Remove whatever a put that has failed has stored."""
        self.clear(keys)


class StorageClientFactory:
    _registry: ClassVar[dict[str, type[StorageKVClient]]] = {}

    @classmethod
    def register(cls, client_type: str) -> Callable[[Client], Client]:
        """A class decorator. The name is what `client_name` gives in the backend's configuration."""

        def add(client_class: Client) -> Client:
            cls._registry[client_type] = client_class
            return client_class

        return add

    @classmethod
    def create(cls, client_type: str, config: Any) -> StorageKVClient:
        if client_type not in cls._registry:
            raise ValueError(
                f"Unknown StorageClient {client_type!r}; import the module that registers it in this process too. "
                f"The known ones are {', '.join(cls._registry)}"
            )
        return cls._registry[client_type](config)
