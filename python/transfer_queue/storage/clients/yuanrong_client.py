"""The openYuanrong data system, through the worker on this host."""

import contextlib
import importlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from headrace import StoreFullError, UnavailableError
from headrace._ray import join_address, node_address

from ..._backends.servers import await_answer, is_own_address, reach, require_package
from ...utils.logging_utils import get_logger
from ._blobs import Blob, BlobClient, BlobStore, gather, size_of, timeout_of
from .base import StorageClientFactory

# Set by `init`: the addresses of the hosts on which it has started a worker.
WORKER_HOSTS = "worker_hosts"

logger = get_logger(__name__)


def find_package() -> Path:
    # Looking for `yr.datasystem` imports only the namespace above it.
    return require_package("yr.datasystem", "Yuanrong", "yuanrong", "openyuanrong-datasystem")


def port_of(settings: Mapping[str, Any], name: str) -> int:
    port = settings.get(name)
    if type(port) is not int or not 0 < port < 1 << 16:
        raise ValueError(f"backend.Yuanrong.{name} must be a port number, not {port!r}")
    return port


def find_worker(settings: Mapping[str, Any]) -> str | None:
    """The address on which this host's worker listens."""
    port = port_of(settings, "worker_port")
    hosts = [settings["worker_host"]] if settings.get("worker_host") else [node_address(), "127.0.0.1"]
    # A process without Ray does not know its host's address.
    hosts += filter(is_own_address, settings.get(WORKER_HOSTS) or ())
    return next((host for host in dict.fromkeys(hosts) if reach(host, port)), None)


class YuanrongStore(BlobStore):
    name = "Yuanrong"

    def __init__(self, settings: Mapping[str, Any]) -> None:
        find_package()
        host, port = find_worker(settings), port_of(settings, "worker_port")
        if host is None:
            raise UnavailableError(
                f"no Yuanrong worker answers on port {port} of this host; start one with `dscli start`, name its "
                "address in backend.Yuanrong.worker_host, or set backend.Yuanrong.auto_init to true"
            )
        if settings.get("enable_yr_npu_transport"):
            logger.warning("enable_yr_npu_transport has no effect; NPU tensors pass through host memory")

        library = importlib.import_module("yr.datasystem")
        self._address, self._worker = (host, port), join_address(host, port)
        with self._translated("connect"):
            # A full worker says so only when the request runs out of time, which has to come before our own deadline.
            patience = max(int(timeout_of(settings) * 500), 500)
            self.store = library.KVClient(host, port, connect_timeout_ms=max(patience, 10_000), req_timeout_ms=patience)
            self.store.init()

    def write(self, keys: list[str], blobs: list[Blob]) -> None:
        with self._translated("write"):
            buffers = self.store.mcreate(keys, list(map(size_of, blobs)))
            for blob, buffer in zip(blobs, buffers, strict=True):
                gather(blob, buffer.MutableData())
            self.store.mset_buffer(buffers)
            # It reports a failure only if no value at all was set.
            if not all(self.store.exist(keys)):
                raise RuntimeError("it kept only some of the values")

    def read(self, keys: list[str], sizes: list[int | None]) -> list[Any]:
        with self._translated("read"):
            try:
                buffers = self.store.get_buffers(keys)
            except RuntimeError as error:
                if "not found" not in str(error).lower():
                    raise
                return [None] * len(keys)
            return [None if buffer is None else bytearray(buffer) for buffer in buffers]

    def delete(self, keys: list[str]) -> None:
        with self._translated("clear"):
            if kept := self.store.delete(keys):
                raise RuntimeError(f"it kept {len(kept)} of the values")

    def close(self) -> None:
        await_answer(*self._address, self._answers)
        del self.store

    def _answers(self) -> bool:
        try:
            self.store.get_buffers(["any"])
        except RuntimeError as error:
            return "not found" in str(error).lower()
        return True

    @contextlib.contextmanager
    def _translated(self, action: str) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            if "out of memory" in str(error).lower():
                raise StoreFullError(
                    f"the Yuanrong worker at {self._worker} has no room; clear rows, or raise "
                    "--shared_memory_size_mb in backend.Yuanrong.worker_args"
                ) from error
            raise UnavailableError(
                f"Yuanrong could not {action}; check that its worker at {self._worker} is running. It says: {error}"
            ) from error


@StorageClientFactory.register("YuanrongStorageClient")
class YuanrongStorageClient(BlobClient):
    store_class = YuanrongStore
