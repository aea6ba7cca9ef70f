"""A server inside an actor. It runs on threads of its own, so the actor's GIL is no concern of it."""

import contextlib
import logging
import math
import os
import secrets
import threading
import time
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

import ray

from .. import _native
from .._errors import CorruptDataError, Error, UnavailableError
from .addresses import Contact, Node, join_address
from .nodes import draining_nodes

_PAUSE_SECONDS_MIN = 0.02
_PAUSE_SECONDS_MAX = 1.0
# A refusal seldom passes soon, and a new attempt may read a whole journal.
_REFUSAL_PAUSE_SECONDS_MAX = 60.0
# Servers start together, so it is usual for a unit to fail at first.
_QUIET_SECONDS = 30.0
_NOTICE_POLL_SECONDS = 1.0

logger = logging.getLogger("headrace")


def actor_class(name: str, methods: type) -> Any:
    """It reserves no CPU. It is a subclass, so that Ray pickles the methods by reference and still shows `name`."""
    return ray.remote(num_cpus=0)(type(name, (methods,), {"__module__": methods.__module__}))


def has_restarted() -> bool:
    """Of the actor that calls it."""
    with warnings.catch_warnings():
        # Ray's property uses another that Ray has deprecated.
        warnings.simplefilter("ignore", DeprecationWarning)
        return bool(ray.get_runtime_context().was_current_actor_reconstructed)


def stop_volunteering() -> None:
    """Ray marks its workers as the first for the kernel to kill, but a server holds what all the others have made."""
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text(Path(f"/proc/{os.getppid()}/oom_score_adj").read_text())


def start_standalone(role: Any, **settings: Any) -> tuple[_native.Server, str]:
    """A server on this node's address that nothing restarts, with its secret, which is its own."""
    stop_volunteering()
    secret, listen = secrets.token_hex(32), join_address(ray.util.get_node_ip_address(), 0)
    server = _native.Server(role, listen=listen, token=secret, **settings)
    if role == "unit":
        # It is drained on request only while somebody waits for it.
        threading.Thread(target=server.wait, name="headrace-host", daemon=True).start()
    return server, secret


class _Served(Protocol):
    def wait(self) -> str: ...

    def stop(self) -> None: ...


_Server = TypeVar("_Server", bound=_Served)


class Host(Generic[_Server]):
    """Keeps trying to start the server. If that fails later on, it ends the process, for Ray to restart."""

    def __init__(self, start: Callable[[], _Server]) -> None:
        self._start = start
        self._server: _Server | None = None
        self._damage: CorruptDataError | None = None
        self._is_first_run = not has_restarted()
        self._lock = threading.Lock()
        self._stopped = threading.Event()
        self._is_asked_to_leave = False
        stop_volunteering()
        threading.Thread(target=self._keep, name="headrace-host", daemon=True).start()

    @property
    def is_stopped(self) -> bool:
        return self._stopped.is_set()

    def running(self) -> _Server:
        """Raises whatever keeps the server from starting."""
        with self._lock:
            if self._stopped.is_set():
                raise UnavailableError("the server has been stopped")
            if self._damage is not None:
                raise self._damage
            if self._server is None:
                try:
                    self._server = self._start()
                except CorruptDataError as damage:
                    # Another attempt might succeed without the damaged files, and whoever starts it would never hear.
                    self._damage = damage if self._is_first_run else None
                    raise
            return self._server

    def stop(self) -> None:
        self._stopped.set()
        with self._lock:
            if self._server is not None:
                self._server.stop()

    def ask_to_leave(self) -> None:
        """Of a unit. It stays if the others turn out to lack room."""
        self._is_asked_to_leave = True

    def leave_when_due(self: "Host[_native.Server]", node: str, actor: Any) -> None:
        """Of a unit. Once it is asked to, or Ray drains the node, it moves its cells to others, and ends."""
        complaint = None
        while not self._stopped.wait(_NOTICE_POLL_SECONDS):
            try:
                must_leave = node in draining_nodes()
                if (must_leave or self._is_asked_to_leave) and self._server is not None:
                    self._is_asked_to_leave = False
                    self._server.drain(must_leave)
                    self.stop()
                    # Ray keeps a node for as long as it has an actor.
                    ray.kill(actor)
            except Exception as error:
                if not self.is_stopped and complaint != (complaint := type(error)):
                    logger.warning("the storage unit could not leave its node in order: %s", error)

    def _keep(self) -> None:
        cause = server.wait() if (server := self._start_patiently()) else None
        if not self._stopped.is_set():
            logger.error("the server has ended, and its actor restarts: %s", cause)
            os._exit(1)

    def _start_patiently(self) -> _Server | None:
        started, has_warned = time.monotonic(), False
        while not self._stopped.is_set():
            try:
                return self.running()
            except Error as error:
                waited = time.monotonic() - started
                if waited > _QUIET_SECONDS and not has_warned:
                    logger.warning("the server cannot start: %s", error)
                    has_warned = True
                if isinstance(error, UnavailableError):
                    self._stopped.wait(min(max(waited / 16, _PAUSE_SECONDS_MIN), _PAUSE_SECONDS_MAX))
                else:
                    self._stopped.wait(min(max(waited, _PAUSE_SECONDS_MAX), _REFUSAL_PAUSE_SECONDS_MAX))
        return None


class HostedUnit:
    """A unit in an actor. It joins its controller by itself, at every restart of either."""

    def __init__(self, controller: Contact, node: Node, settings: Mapping[str, Any]) -> None:
        def start() -> _native.Server:
            # The server's own wait could be neither interrupted nor asked what is wrong.
            controller.connect().close()
            joining: dict[str, Any] = {"join": controller.address, "token": controller.token, "wait": math.inf}
            return _native.Server("unit", **node.listening(0), **joining, **settings)

        self._host = Host(start)
        place = node.id, ray.get_runtime_context().current_actor
        threading.Thread(target=self._host.leave_when_due, args=place, name="headrace-notice", daemon=True).start()

    def address(self) -> str:
        return self._host.running().address

    def leave(self) -> None:
        self._host.ask_to_leave()

    def shutdown(self) -> None:
        self._host.stop()
