"""Reaches a backend through a fresh interpreter, for a process in which the backend's library cannot run."""

import contextlib
import os
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from multiprocessing.connection import Connection, Pipe
from typing import Any

from headrace import UnavailableError

# Set in the settings of a process that is not expected to last, and so should hold no values.
IS_GUEST = "is_guest"
_PARENT_CHECK_SECONDS = 0.2


class Relay:
    def __init__(self, store_class: type, settings: Mapping[str, Any]) -> None:
        self.has_answered = False
        self._lock = threading.Lock()
        self._connection, theirs = Pipe()
        with theirs:
            program = f"import {__name__} as relay; relay.serve({theirs.fileno()}, {os.getpid()})"
            self._process = subprocess.Popen(
                [sys.executable, "-c", program],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                # Ctrl-C is for the caller to handle.
                start_new_session=True,
            )
        self._connection.send((store_class, {**settings, IS_GUEST: True}))

    def write(self, keys: list[str], blobs: list[Sequence[Any]]) -> None:
        self._ask("write", keys, [[b"".join(blob)] for blob in blobs])

    def read(self, keys: list[str], sizes: list[int | None]) -> Any:
        return self._ask("read", keys, sizes)

    def delete(self, keys: list[str]) -> None:
        self._ask("delete", keys)

    def close(self) -> None:
        self._process.kill()
        self._process.wait()

    def _ask(self, *request: Any) -> Any:
        with self._lock:
            try:
                self._connection.send(request)
                error, result = self._connection.recv()
            except (EOFError, OSError) as failure:
                raise UnavailableError("the helper process that reaches the backend has ended") from failure
        self.has_answered = True
        if error is not None:
            raise error
        return result


def serve(descriptor: int, parent: int) -> None:
    threading.Thread(target=_end_with, args=[parent], daemon=True).start()
    connection, store = Connection(descriptor), None
    with contextlib.suppress(EOFError, OSError):
        store_class, settings = connection.recv()
        while True:
            request, *arguments = connection.recv()
            try:
                store = store or store_class(settings)
                reply = None, getattr(store, request)(*arguments)
            except Exception as error:
                reply = error, None  # type: ignore[assignment]
            connection.send(reply)
    os._exit(0)


def _end_with(parent: int) -> None:
    """The parent's own children may keep the pipe open after it."""
    while os.getppid() == parent:
        time.sleep(_PARENT_CHECK_SECONDS)
    os._exit(0)
