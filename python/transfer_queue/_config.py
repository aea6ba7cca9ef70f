"""The configuration that `init` takes and returns."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .utils.logging_utils import get_logger

BACKEND = "SimpleStorage"

logger = get_logger(__name__)


def over_defaults(conf: Any) -> Any:
    """A `DictConfig` that may hold any object. Unknown keys are kept."""
    from omegaconf import OmegaConf

    if conf is not None and not isinstance(conf, Mapping):
        raise TypeError(f"the configuration must be a DictConfig or a dict, not {type(conf).__name__}")
    flags = {"allow_objects": True}
    merged: Any = OmegaConf.create({}, flags=flags)
    merged.merge_with(OmegaConf.load(Path(__file__).with_name("config.yaml")))
    if conf is not None:
        # Resolved here, since a block's interpolations may point outside of it.
        plain = OmegaConf.to_container(conf, resolve=True) if OmegaConf.is_config(conf) else dict(conf)
        merged.merge_with(OmegaConf.create(plain, flags=flags))
    _check(merged)
    return merged


def _check(config: Any) -> None:
    name = config.backend.storage_backend
    if not isinstance(name, str):
        raise ValueError(f"backend.storage_backend must be a name, not {name!r}")
    if config.backend.get(name) is None:
        config.backend[name] = {}
    offload = config.backend[BACKEND].ssd_offload
    if offload and offload.enabled:
        if not offload.path:
            raise ValueError("ssd_offload is enabled, but has no path")
        logger.warning("ssd_offload is not available; all values stay in memory")
    if config.metrics.enabled:
        logger.warning("metrics are not available; no exporter is started")


def has_backend(config: Any) -> bool:
    """Whether the values are kept by something other than the built-in store."""
    return bool(config.backend.storage_backend != BACKEND)


def unit_infos(block: Any, *, is_legacy: bool) -> list[Any]:
    """The `ZMQServerInfo` of each unit in a `backend.SimpleStorage` block."""
    infos = block.get("zmq_info")
    if infos is None and (infos := block.get("storage_unit_infos")) is not None and not is_legacy:
        warnings.warn("`storage_unit_infos` is now `zmq_info`", DeprecationWarning, stacklevel=3)
    if infos is None:
        raise ValueError("the storage configuration has no `zmq_info`")
    return list(infos.values()) if isinstance(infos, Mapping) else [infos]
