"""Keeps a backend's connection open while calls are inside it. Mooncake crashes the process otherwise."""

import threading
from collections.abc import Callable
from typing import Any

from headrace import UnavailableError


class CallsInFlight:
    def __init__(self, name: str) -> None:
        self._name = name
        self._calls = 0
        self._is_closing = False
        self._changed = threading.Condition()

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        with self._changed:
            if self._is_closing:
                raise UnavailableError(f"the {self._name} client has been closed")
            self._calls += 1
        try:
            return function(*arguments)
        finally:
            with self._changed:
                self._calls -= 1
                self._changed.notify_all()

    def close_when_empty(self, close: Callable[[], None]) -> None:
        """A call that has been given up on counts until it returns."""
        with self._changed:
            self._is_closing = True
            self._changed.wait_for(lambda: not self._calls)
        close()
