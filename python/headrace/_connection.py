"""What a client and its partitions reach their deployment through. One that came in a pickle connects on first use."""

import functools
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

from . import _native
from ._running import Blocking, Steps, blocking

P = ParamSpec("P")
T = TypeVar("T")

# It can be pickled. It gives a deployment's address and token, or `None` if this process has no way to ask for them.
Finder = Callable[[], tuple[str, str] | None]


class Connection:
    """Stored pickles call this by name, with no `native`."""

    def __init__(
        self, address: str, finder: Finder | None = None, is_durable: bool = False, native: _native.Client | None = None
    ) -> None:
        self.address = address
        self._finder = finder
        self._was_durable = is_durable
        # The stand-in only checks arguments, and refuses calls once it is closed.
        self.native = native or _native.connect_later(address, None)
        self.is_open = native is not None
        self._farewell: Callable[[], None] | None = None
        self._chosen = {} if native is None else {"native": native}

    def open(self) -> Steps[None]:
        if self.is_open:
            return
        found: list[tuple[str, str] | None] = [None]
        if finder := self._finder:
            yield Blocking(lambda: found.append(finder()))
        address, token = found[-1] or (self.address, None)
        native = yield _native.connect(address, token, _native.RESTART_TIME if self._was_durable else 0)
        self.address = address
        self._settle(native)

    def say_farewell_with(self, farewell: Callable[[], None]) -> None:
        """It is called when this is closed or dropped, or the program ends, unless an exception is the cause."""
        self._farewell = self._farewell or weakref.finalize(self, _unless_failing, farewell)

    def close(self) -> None:
        if self._farewell is not None:
            self._farewell()
        self._settle(self.native).close()

    def _settle(self, native: _native.Client) -> _native.Client:
        """The first of several threads wins. A lock would not outlast a fork."""
        self.native = self._chosen.setdefault("native", native)
        self.is_open = True
        return self.native

    def __reduce__(self) -> tuple[Any, ...]:
        return Connection, (self.address, self._finder, self._was_durable or self.native.is_durable)


def _unless_failing(farewell: Callable[[], None]) -> None:
    has_crashed = hasattr(sys, "last_value") and not threading.main_thread().is_alive()
    if not has_crashed and not isinstance(sys.exc_info()[1], Exception | KeyboardInterrupt):
        farewell()


class Handle:
    """A copy in the same process is the handle itself, and so keeps its token and its connection."""

    _connection: Connection

    def __copy__(self: T) -> T:
        return self

    def __deepcopy__(self: T, memo: object) -> T:
        return self


H = TypeVar("H", bound=Handle)


def connected(operation: Callable[Concatenate[H, P], Steps[T]]) -> Callable[Concatenate[H, P], T]:
    """`blocking`, for a generator that needs its handle's connection to be open."""

    @functools.wraps(operation)
    def opening_first(self: H, /, *arguments: P.args, **keywords: P.kwargs) -> Steps[T]:
        steps = operation(self, *arguments, **keywords)
        return steps if self._connection.is_open else _chain(self._connection.open(), steps)

    return blocking(opening_first)


def _chain(first: Steps[None], second: Steps[T]) -> Steps[T]:
    yield from first
    return (yield from second)
