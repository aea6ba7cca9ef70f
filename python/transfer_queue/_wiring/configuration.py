"""The configuration that `init` takes and returns, and the settings in the environment."""

import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from headrace._ray import settle_data_dir, settle_encrypt

BACKEND = "SimpleStorage"
RAY_NAMESPACE = "transfer_queue"
TIMEOUT_VARIABLE = "TQ_CONTROLLER_GET_METADATA_TIMEOUT"
_OFFLOAD_FOLDER = "transfer_queue_ssd_offload"
_THRESHOLD_BYTES = 1 << 20


def over_defaults(conf: Any) -> Any:
    """A `DictConfig` that may hold any object. Unknown keys are kept."""
    from omegaconf import OmegaConf

    if conf is not None and not isinstance(conf, Mapping):
        raise TypeError(f"the configuration must be a DictConfig or a dict, not {type(conf).__name__}")
    flags = {"allow_objects": True}
    merged: Any = OmegaConf.create({}, flags=flags)
    merged.merge_with(OmegaConf.load(Path(__file__).parents[1] / "config.yaml"))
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
    block = config.backend[BACKEND]
    if has_backend(config) and block.get("data_dir") is not None:
        raise ValueError(f"backend.{BACKEND}.data_dir cannot keep the values of the storage backend {name}")
    # The default folder is only for servers that this process starts.
    unit_settings(block, None if block.get("data_dir") is None else data_dir(config))
    port = config.metrics.port
    if config.metrics.enabled and (type(port) is not int or not 0 <= port < 1 << 16):
        raise ValueError(f"metrics.port must be a number from 0 to 65535, not {port!r}")


def data_dir(config: Any) -> str | None:
    """Of the servers that this process starts. It would outlast a backend's values, so there is none with one."""
    return None if has_backend(config) else settle_data_dir(config.backend[BACKEND].get("data_dir"))


def rows_max(config: Any) -> Any:
    return None if has_backend(config) else config.backend[BACKEND].total_storage_size


def controller_settings(config: Any) -> dict[str, Any]:
    memory, encrypt = config.controller.get("controller_memory"), settle_encrypt(config.backend[BACKEND].get("encrypt"))
    return {"controller_memory": memory, "data_dir": data_dir(config), "encrypt": encrypt}


def unit_settings(block: Any, folder: str | None) -> dict[str, Any]:
    """The settings of a server, from a `backend.SimpleStorage` block that may lack any key, and its data folder."""
    settings = {"memory": block.get("memory"), "encrypt": settle_encrypt(block.get("encrypt"))}
    offload = block.get("ssd_offload") or {}
    if not isinstance(offload, Mapping):
        raise ValueError(f"ssd_offload must be a block of settings, not {offload!r}")
    if not offload.get("enabled"):
        return settings if folder is None else {**settings, "data_dir": folder, "disk": block.get("disk")}
    if folder is not None:
        source = "HEADRACE_DATA_DIR" if block.get("data_dir") is None else "data_dir"
        raise ValueError(f"ssd_offload cannot be enabled beside {source} ({folder!r}), which is the disk tier too")
    if not (path := offload.get("path")):
        raise ValueError("ssd_offload is enabled, but has no path")
    if not isinstance(path, str | os.PathLike):
        raise ValueError(f"ssd_offload.path must be a path, not {path!r}")
    threshold = _positive("threshold_bytes", offload.get("threshold_bytes", _THRESHOLD_BYTES))
    if (allocator_threshold := offload.get("glibc_mmap_threshold_bytes")) is not None:
        _positive("glibc_mmap_threshold_bytes", allocator_threshold)
    folder = os.path.join(os.path.expanduser(path), _OFFLOAD_FOLDER)
    return {**settings, "spill_dir": folder, "disk": offload.get("disk"), "eager_bytes": threshold}


def _positive(name: str, value: Any) -> int:
    if type(value) is not int or value <= 0:
        raise ValueError(f"ssd_offload.{name} must be a positive integer, not {value!r}")
    return value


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


def number_from_environment(name: str) -> float | None:
    text = os.environ.get(name)
    try:
        return float(text) if text else None
    except ValueError:
        raise ValueError(f"{name} is {text!r}, which is not a number") from None
