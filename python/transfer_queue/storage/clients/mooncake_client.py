"""Mooncake's distributed store."""

import contextlib
import importlib
import os
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any, cast

from headrace import StoreFullError, UnavailableError
from headrace._ray import join_address

from ..._backends.relay import IS_GUEST
from ..._backends.servers import await_answer, reach, require_package, split_address
from ...utils.logging_utils import get_logger
from ._blobs import Blob, BlobClient, BlobStore, gather, size_of
from .base import StorageClientFactory

PEER_TO_PEER = "P2PHANDSHAKE"
# Set by `init`: the name of the segment that lasts as long as the deployment, and the process that holds it.
HOME_SEGMENT, HOME_PROCESS = "home_segment", "home_process"

_NO_ROOM = -200
_GONE = (-703, -704)
_TRANSFER_FAILED = -800
_WRITE_ATTEMPTS = 3
_ALIGNMENT = 64

logger = get_logger(__name__)


def find_package() -> Path:
    return require_package("mooncake", "MooncakeStore", "mooncake", "mooncake-transfer-engine-non-cuda")


def master_of(settings: Mapping[str, Any]) -> tuple[str, int]:
    return split_address(settings.get("master_server_address"), "backend.MooncakeStore.master_server_address")


def metadata_url(settings: Mapping[str, Any]) -> str:
    given = str(settings.get("metadata_server")).strip()
    if given.upper() == PEER_TO_PEER:
        return PEER_TO_PEER
    if not given.startswith("etcd://"):
        split_address(given, "backend.MooncakeStore.metadata_server")
    url = given if "://" in given else f"http://{given}"
    return f"{url.removesuffix('/metadata')}/metadata" if url.startswith("http") else url


def own_host(settings: Mapping[str, Any]) -> str:
    """Fails at once if a server is not there, where Mooncake would go on trying."""
    url, (host, port) = metadata_url(settings), master_of(settings)
    address = reach(host, port)
    if address is None:
        raise UnavailableError(
            f"no Mooncake master answers at {join_address(host, port)}; start mooncake_master there, or set "
            "backend.MooncakeStore.auto_init to true. Other hosts need an address that they can reach"
        )
    if url.startswith("http") and reach(*split_address(url, "metadata_server")) is None:
        raise UnavailableError(
            f"no Mooncake metadata server answers at {url}; start one, or set "
            f"backend.MooncakeStore.metadata_server to {PEER_TO_PEER}"
        )
    return str(settings.get("local_hostname") or address)


def is_ipv6(host: str) -> bool:
    """Mooncake has to be told, or it starts well and then reaches no other process."""
    return host.count(":") > 1


class MooncakeStore(BlobStore):
    name = "MooncakeStore"

    def __init__(self, settings: Mapping[str, Any]) -> None:
        find_package()
        protocol = settings.get("protocol") or "tcp"
        if settings.get("use_gdr"):
            if protocol != "rdma":
                raise ValueError(f"use_gdr needs the protocol 'rdma', not {protocol!r}")
            logger.warning("use_gdr has no effect; GPU tensors pass through host memory")
        host, home = own_host(settings), settings.get(HOME_SEGMENT) or ""
        is_near_home = home.rpartition(":")[0].strip("[]") == host.strip("[]")
        is_home = is_near_home and settings.get(HOME_PROCESS) == os.getpid()
        # A segment ends with its process and takes its values along, so one that can leave early lends none unasked.
        holds_values = not settings.get(IS_GUEST) and not is_home and (not home or bool(settings.get("pool_segments")))

        if host.startswith("127.") and metadata_url(settings) != PEER_TO_PEER:
            # Mooncake would announce an outward address, and fail on a host that has none.
            os.environ.setdefault("MC_TCP_BIND_ADDRESS", host)
        if is_ipv6(host):
            os.environ.setdefault("MC_USE_IPV6", "1")

        library = importlib.import_module("mooncake.store")

        self._placement, pins = library.ReplicateConfig(), settings.get("hard_pin")
        self._placement.with_hard_pin = not (settings.get("offload") or {}).get("enabled") if pins is None else pins
        if is_near_home:
            self._placement.preferred_segments = [home]
        self._master = join_address(*master_of(settings))
        self.store = library.MooncakeDistributedStore()
        sizes = int(settings.get("global_segment_size", 4 << 30)), int(settings.get("local_buffer_size", 1 << 30))
        devices = settings.get("device_name") or ""
        code = self.store.setup(
            host, metadata_url(settings), sizes[0] * holds_values, sizes[1], protocol, devices, self._master
        )
        if code != 0:
            raise UnavailableError(
                f"Mooncake could not join its master at {self._master} (error {code}); check local_hostname, "
                "protocol, device_name and global_segment_size in backend.MooncakeStore"
            )

    def write(self, keys: list[str], blobs: list[Blob]) -> None:
        sizes = list(map(size_of, blobs))
        with self._registered(sizes) as (buffers, addresses):
            for blob, buffer in zip(blobs, buffers, strict=True):
                gather(blob, buffer)
            codes = [_TRANSFER_FAILED] * len(keys)
            # The master offers a dead process's segment until it misses its heartbeats. Another try may get another.
            for _ in range(_WRITE_ATTEMPTS):
                if left := [position for position, code in enumerate(codes) if code == _TRANSFER_FAILED]:
                    lists = ([given[position] for position in left] for given in (keys, addresses, sizes))
                    for position, code in zip(left, self.store.batch_upsert_from(*lists, self._placement), strict=True):
                        codes[position] = code
        if _NO_ROOM in codes:
            raise StoreFullError(
                f"MooncakeStore has no room for {sum(sizes)} more bytes; clear rows, or raise "
                "backend.MooncakeStore.global_segment_size"
            )
        self._check("write", codes)

    def read(self, keys: list[str], sizes: list[int | None]) -> list[Any]:
        known = [size or max(self.store.get_size(key), 1) for key, size in zip(keys, sizes, strict=True)]
        with self._registered(known) as (buffers, addresses):
            lengths = self.store.batch_get_into(keys, addresses, known)
        self._check("read", [code for code in lengths if code not in _GONE])
        # If a value was removed during the read, its space may have held another by then.
        self._check("read", still_there := self.store.batch_is_exist(keys))
        found = zip(buffers, lengths, still_there, strict=True)
        return [buffer[:length] if length > 0 and is_there else None for buffer, length, is_there in found]

    def delete(self, keys: list[str]) -> None:
        # A value that was read is leased for a while, and is only removed by force.
        self._check("clear", [code for code in self.store.batch_remove(keys, force=True) if code not in _GONE])

    def close(self) -> None:
        await_answer(*split_address(self._master, "the master"), lambda: self.store.batch_is_exist(["any"])[0] >= 0)
        self.store.close()

    @contextlib.contextmanager
    def _registered(self, sizes: Sequence[int]) -> Iterator[tuple[list[Any], list[int]]]:
        """A buffer of each size that Mooncake can transfer, and their addresses."""
        import numpy

        *starts, total = accumulate((size + -size % _ALIGNMENT for size in sizes), initial=0)
        memory = numpy.empty(total, numpy.uint8)
        base = memory.ctypes.data
        self._check("register memory", [self.store.register_buffer(base, total)])
        try:
            buffers = [memory[start : start + size] for start, size in zip(starts, sizes, strict=True)]
            yield buffers, [base + start for start in starts]
        finally:
            self.store.unregister_buffer(base)

    def _check(self, action: str, codes: Sequence[int]) -> None:
        if failures := sorted({code for code in codes if code < 0}):
            raise UnavailableError(
                f"MooncakeStore could not {action} (errors {failures}); check its master at {self._master}, and that "
                "the processes which hold its segments are alive"
            )


@StorageClientFactory.register("MooncakeStoreClient")
class MooncakeStoreClient(BlobClient):
    store_class = MooncakeStore

    @property
    def _store(self) -> Any:
        """Mooncake's own client."""
        return cast(MooncakeStore, self._connection()).store
