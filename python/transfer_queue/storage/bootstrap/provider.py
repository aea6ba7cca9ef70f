"""The interface for starting a backend's servers."""

from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

Provider = TypeVar("Provider", bound=Callable[..., Any])

# Set in a built-in backend's configuration if its servers will outlast the deployment.
IS_BORROWED = "is_borrowed"


class StorageBootstrapProvider:
    """Names ignore case."""

    _providers: ClassVar[dict[str, Callable[..., Any]]] = {}

    @classmethod
    def register_provider(cls, name: str) -> Callable[[Provider], Provider]:
        """A decorator for the function that the creating `init` calls once, with the full configuration.

        It starts servers, may write their addresses into the configuration, and returns their handles, which are kept
        until `close`. If it returns a `contextlib.ExitStack`, `close` closes that.
        """

        def add(provider: Provider) -> Provider:
            cls._providers[name.lower()] = provider
            return provider

        return add

    @classmethod
    def get_provider(cls, name: str) -> Callable[..., Any] | None:
        return cls._providers.get(name.lower())
