"""Versions of a model's weights, which a trainer publishes and each rollout worker loads when it is ready."""

import os
import socket
from collections.abc import Iterable, Mapping
from typing import Any

from .. import _native
from .._connection import Connection, Handle, connected
from .._device import open_device
from .._errors import DeadlineError, Error, NotFoundError
from .._operations import Tag
from .._options import Device
from .._running import Steps, async_twin, opening_twin
from .matching import check_target, match, tensors_of
from .publishing import Writer, pairs_of
from .reading import read_in_place
from .version import WeightsVersion

__all__ = ["Weights", "WeightsVersion"]


class Weights(Handle):
    """The versions of one model. Made by `Client.weights`.

    Its pickle holds no token, and gives a handle that connects on first use.
    """

    def __init__(self, connection: Connection, name: str) -> None:
        # It checks the name.
        _native.Weights(connection.native, name, False)
        self._connection = connection
        self._name = name
        # For an owner that nobody would clean up after.
        self._ends_with_client = False

    @property
    def name(self) -> str:
        return self._name

    @connected
    def publish(
        self,
        tensors: Mapping[str, Any] | Iterable[tuple[str, Any]],
        version: int,
        *,
        part: int = 0,
        parts: int = 1,
        metadata: Tag | None = None,
        keep: int = 2,
        timeout: float | None = None,
    ) -> Steps[None]:
        """Store a version, or one part of it. It appears whole or not at all, once all of its parts have.

        Args:
            tensors: A `state_dict()`, or (name, tensor) pairs, which are read once. They may be changed as soon as
                this returns, and an iterator's as soon as it is asked for the next.
            version: It must be above the newest.
            part: Which of the `parts` this is. Each has names of its own.
            metadata: A tag for the readers. Those of the parts are merged.
            keep: How many versions stay. One that is open stays until it is closed.
            timeout: Seconds for each wait for room. The default is 30.
        """
        pairs, are_stable = pairs_of(tensors)
        publisher = yield self._native.begin(version, part, parts, keep, {} if metadata is None else metadata, timeout)
        try:
            places = yield from Writer(publisher, are_stable).write_all(pairs)
            yield publisher.commit(places)
            self._connection.say_farewell_with(self._native.leave_parts)
        finally:
            # A traceback would otherwise keep the space.
            publisher.close()

    @connected
    def version(self) -> Steps[int | None]:
        """The newest whole version, or `None`."""
        newest: int | None = yield self._native.newest()
        return newest

    @connected
    def open(
        self,
        *,
        newer_than: int | None = None,
        version: int | None = None,
        names: Iterable[str] | None = None,
        device: Device = None,
        timeout: float | None = None,
    ) -> Steps[WeightsVersion]:
        """Wait for a version, and keep it until it is closed. Raises `DeadlineError` if none comes in time.

        Args:
            newer_than: Wait until the newest is above this. By default any will do.
            version: Exactly this one, and not the newest.
            names: Only these tensors.
            device: Where the tensors are to be. The default is the CPU.
            timeout: Seconds to wait for the version. The default is 600.
        """
        staging, names = open_device(device), _native.tensor_names(names)
        reader = yield self._native.open(newer_than, version, names, timeout, _reader_name())
        try:
            opened = WeightsVersion(reader, staging)
            if absent := sorted(set(names or []).difference(opened.names)):
                raise NotFoundError(f"version {opened.version} lacks {', '.join(map(repr, absent))}")
        except BaseException:
            reader.close(False)
            raise
        return opened

    @connected
    def load_into(
        self,
        target: Any,
        *,
        newer_than: int | None = None,
        version: int | None = None,
        names: Iterable[str] | None = None,
        timeout: float | None = None,
    ) -> Steps[int | None]:
        """Overwrite a module's tensors, or a dict's, in place. Returns the version, or `None` if none came in time.

        Names, shapes and dtypes are checked before anything is changed. The options are those of `open`.
        """
        names = _native.tensor_names(names)
        check_target(target)
        try:
            reader = yield self._native.open(newer_than, version, names, timeout, _reader_name())
        except DeadlineError:
            return None
        try:
            loaded: int = reader.version()
            loads = yield from match(reader, tensors_of(target, names), names)
            try:
                yield from read_in_place(reader, loads)
            except BaseException as error:
                _add_remark(error, f"the target is now a mix of version {loaded} and what it had; load it again")
                raise
            reader.close(True)
        finally:
            reader.close(False)
        return loaded

    @connected
    def remove(self) -> Steps[None]:
        """Remove all versions, whole or not, so that any number can be published next."""
        yield self._native.remove()

    publish_async = async_twin(publish)
    version_async = async_twin(version)
    open_async = opening_twin(open)
    load_into_async = async_twin(load_into)
    remove_async = async_twin(remove)

    def __reduce__(self) -> tuple[Any, ...]:
        return Weights, (self._connection, self._name)

    def __repr__(self) -> str:
        return f"<headrace.Weights {self._name!r}>"

    @property
    def _native(self) -> _native.Weights:
        return _native.Weights(self._connection.native, self._name, self._ends_with_client)


def _reader_name() -> str:
    return f"{socket.gethostname()}:{os.getpid()}"


def _add_remark(error: BaseException, remark: str) -> None:
    if isinstance(error, Error):
        error.args = (f"{error}; {remark}",)
    else:
        vars(error).setdefault("__notes__", []).append(remark)
