"""The key-value client of the built-in backends. It turns values into bytes, so that a backend keeps only those."""

import atexit
import os
import sys
import weakref
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from concurrent import futures
from typing import Any, ClassVar

from headrace import Error, InvalidInputError, UnavailableError, _codec, _native, _ray
from headrace._device import raise_if_machine_failure

from ..._backends.background import in_thread
from ..._backends.calls_in_flight import CallsInFlight
from ..._backends.relay import Relay
from ..._meta.rows import bounded_runs
from .base import StorageKVClient

# The most keys and bytes in one request to a backend.
_REQUEST_LIMITS = 1000, 64 << 20
_TIMEOUT_SECONDS = 30.0

# A value's bytes, in pieces.
Blob = Sequence[Any]


class BlobStore(ABC):
    """One process's connection to a backend."""

    name: ClassVar[str]

    @abstractmethod
    def __init__(self, settings: Mapping[str, Any]) -> None: ...

    @abstractmethod
    def write(self, keys: list[str], blobs: list[Blob]) -> None: ...

    @abstractmethod
    def read(self, keys: list[str], sizes: list[int | None]) -> list[Any]:
        """For each key a writable buffer that is the caller's own, or `None` if there is no value."""

    @abstractmethod
    def delete(self, keys: list[str]) -> None:
        """Ignores unknown keys."""

    @abstractmethod
    def close(self) -> None: ...

    @classmethod
    def can_open_here(cls) -> bool:
        return not _has_inherited_threads


def size_of(blob: Blob) -> int:
    return sum(map(len, blob))


def gather(blob: Blob, into: Any) -> None:
    import numpy

    target, end = numpy.frombuffer(into, numpy.uint8), 0
    for piece in filter(len, blob):
        start, end = end, end + len(piece)
        target[start:end] = numpy.frombuffer(piece, numpy.uint8)


def timeout_of(settings: Mapping[str, Any]) -> float:
    timeout = settings.get("timeout", _TIMEOUT_SECONDS)
    if not isinstance(timeout, int | float) or not 0 < timeout < 1e6:
        raise ValueError(f"a backend's timeout must be a positive number of seconds, not {timeout!r}")
    return float(timeout)


class BlobClient(StorageKVClient):
    store_class: ClassVar[type[BlobStore]]

    def __init__(self, config: Any = None) -> None:
        super().__init__(config)
        self._settings = plain_settings(config)
        self._timeout = timeout_of(self._settings)
        self._stores: dict[int, BlobStore | Relay] = {}
        self._calls_by_process: dict[int, CallsInFlight] = {}
        # By their first keys. Each is kept alive by its thread, so it stays here after a timeout.
        self._writes: weakref.WeakValueDictionary[str, futures.Future[Any]] = weakref.WeakValueDictionary()
        self._connection()

    def put(self, keys: list[str], values: list[Any]) -> list[int]:
        """Each token is the value's size."""
        blobs = [_encode(position, *entry) for position, entry in enumerate(zip(keys, values, strict=True))]
        sizes = list(map(size_of, blobs))
        for run in bounded_runs(sizes, *_REQUEST_LIMITS):
            self._ask("write", keys[run], blobs[run])
        return sizes

    def get(
        self, keys: list[str], shapes: Any = None, dtypes: Any = None, custom_backend_meta: Any = None
    ) -> list[Any]:
        # Mooncake fills only one of the buffers of a key that is repeated.
        size_by_key = dict(zip(keys, custom_backend_meta or [None] * len(keys), strict=True))
        distinct, sizes = list(size_by_key), list(size_by_key.values())
        blobs: dict[str, Any] = {}
        for run in bounded_runs((size or 0 for size in sizes), *_REQUEST_LIMITS):
            for key, blob in zip(distinct[run], self._ask("read", distinct[run], sizes[run]), strict=True):
                if blob is None:
                    raise LostValueError(f"{self.store_class.name} no longer has the value {key!r}", keys.index(key))
                blobs[key] = blob
        has_repeats = len(distinct) < len(keys)
        return [_decode(key, bytearray(blobs[key]) if has_repeats else blobs[key]) for key in keys]

    def clear(self, keys: list[str], custom_backend_meta: Any = None) -> None:
        for run in bounded_runs([0] * len(keys), *_REQUEST_LIMITS):
            self._ask("delete", keys[run])

    def _undo_put(self, keys: list[str]) -> None:
        """A write that has timed out may still land. This is one call, which goes on after its own timeout."""
        store = self._connection()

        def undo() -> None:
            futures.wait([write for key in keys if (write := self._writes.get(key))])
            for run in bounded_runs([0] * len(keys), *_REQUEST_LIMITS):
                store.delete(keys[run])

        self._wait(in_thread(self._calls().call, undo), self._timeout)

    def close(self) -> None:
        stores, self._stores = self._stores, _CLOSED
        _inherited.extend(store for process, store in stores.items() if process != os.getpid())
        if isinstance(store := stores.get(os.getpid()), Relay):
            store.close()
        elif store is not None:
            closing, process = in_thread(self._calls().close_when_empty, store.close), os.getpid()
            if not futures.wait([closing], self._timeout).done:
                # A thread that comes back from a library while Python exits aborts the process.
                atexit.register(lambda: process == os.getpid() and futures.wait([closing], _TIMEOUT_SECONDS))

    def _calls(self) -> CallsInFlight:
        """A forked child has none of its parent's calls."""
        return self._calls_by_process.setdefault(os.getpid(), CallsInFlight(self.store_class.name))

    def _connection(self) -> BlobStore | Relay:
        """A forked child makes its own, and leaves its parent's alone."""
        global _has_opened
        if (stores := self._stores) is _CLOSED:
            raise UnavailableError(f"the {self.store_class.name} client has been closed")
        if os.getpid() not in stores:
            _inherited.extend(stores.values())
            if self.store_class.can_open_here():
                _has_opened = True
                # Loading the backend's library is part of this, and can be slow.
                store: Any = self._wait(in_thread(self.store_class, self._settings), self._timeout + _TIMEOUT_SECONDS)
            else:
                store = Relay(self.store_class, self._settings)
            if stores.setdefault(os.getpid(), store) is not store:
                store.close()
        return stores[os.getpid()]

    def _ask(self, request: str, keys: list[str], *arguments: Any) -> Any:
        store = self._connection()
        is_starting = isinstance(store, Relay) and not store.has_answered
        call = in_thread(self._calls().call, getattr(store, request), keys, *arguments)
        if request == "write":
            self._writes[keys[0]] = call
        return self._wait(call, self._timeout + is_starting * _TIMEOUT_SECONDS)

    def _wait(self, future: futures.Future[Any], seconds: float) -> Any:
        if not futures.wait([future], seconds).done:
            name = self.store_class.name
            raise UnavailableError(
                f"{name} has not answered for {seconds:g} s; check its servers, or raise backend.{name}.timeout"
            )
        return future.result()


class _ErrorAtKey(Error):
    """About the value at `position` among a call's keys."""

    def __init__(self, message: str, position: int = 0) -> None:
        super().__init__(message)
        self.position = position


class LostValueError(_ErrorAtKey, UnavailableError):
    pass


class UnstorableValueError(_ErrorAtKey, InvalidInputError):
    pass


def plain_settings(config: Any) -> dict[str, Any]:
    omegaconf = sys.modules.get("omegaconf")
    if omegaconf is not None and omegaconf.OmegaConf.is_config(config):
        return dict(omegaconf.OmegaConf.to_container(config, resolve=True))
    return {
        name: plain_settings(value) if isinstance(value, Mapping) else value for name, value in (config or {}).items()
    }


def _encode(position: int, key: str, value: Any) -> Blob:
    """The kind comes last, which keeps a bundle's parts aligned."""
    try:
        kind, pieces = _codec.dump_cell(value)
    except Exception as error:
        raise_if_machine_failure(error)
        raise UnstorableValueError(f"the value {key!r} cannot be stored: {error}", position) from error
    return [*pieces, bytes([kind])]


def _decode(key: str, blob: Any) -> Any:
    view: Any = memoryview(blob)
    try:
        return _codec.load_bundle(view[:-1]) if view[-1] == _native.BUNDLE else _codec.loads(view[:-1])
    except Exception as error:
        raise_if_machine_failure(error)
        raise Error(f"cannot rebuild the value {key!r}: {type(error).__name__}: {error}") from error


_CLOSED: dict[int, Any] = {}
# Dropping one of these would run the backend's own clean-up on the parent's connection.
_inherited: list[Any] = []
_has_opened = _has_inherited_threads = False


def _after_fork() -> None:
    """None of the backends' libraries works in the child of a process that has used it."""
    global _has_inherited_threads
    _has_inherited_threads |= _has_opened or _ray.is_running()


os.register_at_fork(after_in_child=_after_fork)
