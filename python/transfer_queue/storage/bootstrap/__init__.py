"""What starts each backend's servers."""

from . import mooncake_bootstrap, ray_bootstrap, yuanrong_bootstrap
from .provider import StorageBootstrapProvider

__all__ = ["StorageBootstrapProvider", "mooncake_bootstrap", "ray_bootstrap", "yuanrong_bootstrap"]
