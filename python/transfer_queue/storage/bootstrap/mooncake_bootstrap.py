"""Starts Mooncake's master, the deployment's own segment, and the process that offloads to disk."""

import contextlib
import os
import socket
from collections.abc import Mapping
from typing import Any

from headrace import UnavailableError
from headrace._ray import join_address

from ..._backends.servers import Server, free_port, reach, split_address
from ...utils.logging_utils import get_logger
from ..clients._blobs import plain_settings
from ..clients.mooncake_client import (
    HOME_PROCESS,
    HOME_SEGMENT,
    MooncakeStore,
    MooncakeStoreClient,
    find_package,
    is_ipv6,
    master_of,
    metadata_url,
    own_host,
)
from .provider import IS_BORROWED, StorageBootstrapProvider

# A read fails if it outlasts its lease.
_LEASE_MILLISECONDS = 600_000

logger = get_logger(__name__)


@StorageBootstrapProvider.register_provider("MooncakeStore")
def initialize_mooncake_storage(conf: Any) -> contextlib.ExitStack:
    block = conf.backend.MooncakeStore
    # The configuration may be one that an earlier `init` returned.
    block[HOME_SEGMENT] = block[HOME_PROCESS] = None
    settings = plain_settings(block)
    find_package()
    if not MooncakeStore.can_open_here():
        raise UnavailableError(
            "MooncakeStore cannot be started in a forked child of a process that has used Ray or a backend; call "
            "init() before the fork, or start the child with 'spawn'"
        )
    with contextlib.ExitStack() as started:
        block[IS_BORROWED] = not block.auto_init or reach(*master_of(settings)) is not None
        if not block[IS_BORROWED]:
            started.callback(_start_master(settings).close)
            if (settings.get("offload") or {}).get("enabled"):
                started.callback(_start_offloader(settings).close)
        elif block.auto_init:
            logger.warning("using the Mooncake master that is already running at %s", block.master_server_address)
        home = MooncakeStoreClient(settings)
        started.callback(home.close)
        block[HOME_SEGMENT], block[HOME_PROCESS] = home._store.get_hostname(), os.getpid()
        return started.pop_all()


def _start_master(settings: Mapping[str, Any]) -> Server:
    (name, port), url, offload = master_of(settings), metadata_url(settings), settings.get("offload") or {}
    try:
        host = name if ":" in name else socket.gethostbyname(name)
        metrics_port = free_port(host)
    except OSError as error:
        raise UnavailableError(
            f"cannot start mooncake_master at {name}, which is no address of this host ({error}); change "
            "backend.MooncakeStore.master_server_address, or start the master there"
        ) from error
    listeners = [(host, port)]
    flags: dict[str, Any] = {
        "rpc_address": host,
        "rpc_port": port,
        "metrics_host": host,
        # Masters before 0.3.13 have no such flag.
        "undefok": "metrics_host",
        "metrics_port": metrics_port,
        "enable_metric_reporting": "false",
        "client_ttl": 30,
        "default_kv_lease_ttl": _LEASE_MILLISECONDS,
        # A full store refuses a put, rather than drop rows.
        "eviction_high_watermark_ratio": 1.0,
        "eviction_ratio": 0.0,
    }
    if url.startswith("http") and reach(*(metadata := split_address(url, "metadata_server"))) is None:
        listeners.append(metadata)
        flags["enable_http_metadata_server"] = "true"
        flags["http_metadata_server_host"], flags["http_metadata_server_port"] = metadata
    if offload.get("enabled"):
        flags.update(enable_offload="true", offload_on_evict="true", default_kv_lease_ttl=10_000)
        for ratio in ("eviction_high_watermark_ratio", "eviction_ratio"):
            flags[ratio] = offload[ratio]
            if not 0 < offload[ratio] <= 1:
                raise ValueError(f"offload.{ratio} must be above 0 and at most 1, not {offload[ratio]}")
    return Server("mooncake_master", _command("mooncake_master", flags), lambda: all(reach(*at) for at in listeners))


def _start_offloader(settings: Mapping[str, Any]) -> Server:
    host, offload = own_host(settings), settings["offload"]
    folder = os.path.abspath(offload["file_storage_path"])
    os.makedirs(folder, exist_ok=True)
    flags = {
        "host": host,
        "port": offload["client_port"],
        "master_server_address": join_address(*master_of(settings)),
        "metadata_server": metadata_url(settings),
        "protocol": settings["protocol"],
        "device_names": settings["device_name"] or "",
        "global_segment_size": settings["global_segment_size"],
        "enable_offload": "true",
    }
    variables = {
        "MOONCAKE_OFFLOAD_FILE_STORAGE_PATH": folder,
        "MOONCAKE_OFFLOAD_LOCAL_BUFFER_SIZE_BYTES": str(offload["local_buffer_size_bytes"]),
        "MOONCAKE_OFFLOAD_USE_URING": str(int(offload["use_uring"])),
        "MOONCAKE_OFFLOAD_HEARTBEAT_INTERVAL_SECONDS": str(offload["heartbeat_interval_seconds"]),
    }
    if host.startswith("127."):
        variables["MC_TCP_BIND_ADDRESS"] = host
    if is_ipv6(host):
        variables["MC_USE_IPV6"] = "1"
    command = _command("mooncake_client", flags)
    return Server("mooncake_client", command, lambda: reach(host, offload["client_port"]), variables)


def _command(program: str, flags: Mapping[str, Any]) -> list[str]:
    """The package's own program, which is of the library's version whatever is on the PATH."""
    return [str(find_package() / program), *(f"--{name}={value}" for name, value in flags.items())]
