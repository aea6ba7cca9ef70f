"""A controller with no data folder runs outside its actor, since Ray's memory monitor first kills what Ray restarts.

It runs in the process that owns the deployment, whose death would end it anyway. A detached deployment has no such
process, and gets a second actor, which Ray does not restart.
"""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

import ray

from .. import _native
from .actors import START_SECONDS_MAX, WATCH_SECONDS, answer, has_ended, kill, mortal_on
from .addresses import Contact
from .hosting import actor_class, stop_volunteering

# Gives a server that has just started what has to last as long as it does. The stack is closed with the server.
Equip = Callable[[Contact, contextlib.ExitStack], None]

logger = logging.getLogger("headrace")


def start_controller_server(contact: Contact, settings: Mapping[str, Any]) -> _native.Server:
    return _native.Server("controller", token=contact.token, **settings)


class Resident:
    """The server, on threads of this process. It lasts through restarts of its actor, and stops once that has ended."""

    def __init__(self, actor: Any, contact: Contact, settings: Mapping[str, Any], equip: Equip | None = None) -> None:
        self._actor, self._contact, self._settings, self._equip = actor, contact, settings, equip
        self._cleanup = contextlib.ExitStack()
        self._keeping: threading.Thread | None = None
        self._lock = threading.Lock()
        self.stopped = threading.Event()
        threading.Thread(target=self._watch, name="headrace-residence", daemon=True).start()

    def start(self) -> None:
        """Unless it has started already."""
        with self._lock:
            if self._keeping is None and not self.stopped.is_set():
                self._open()
                self._keeping = threading.Thread(target=self._keep, name="headrace-host", daemon=True)
                self._keeping.start()

    def announce_end(self) -> None:
        with self._lock:
            if self._keeping is not None:
                self._server.announce_end()

    def stop(self) -> None:
        with self._lock:
            self.stopped.set()
            self._cleanup.close()
        if self._keeping is not None:
            self._keeping.join()

    def _open(self) -> None:
        with contextlib.ExitStack() as cleanup:
            self._server = start_controller_server(self._contact, self._settings)
            cleanup.callback(self._server.stop)
            if self._equip is not None:
                self._equip(self._contact, cleanup)
            self._cleanup = cleanup.pop_all()

    def _keep(self) -> None:
        while True:
            cause = self._server.wait()
            with self._lock:
                if self.stopped.is_set():
                    return
                logger.error("the controller has ended, and restarts: %s", cause)
                self._cleanup.close()
                try:
                    self._open()
                except Exception:
                    logger.exception("the controller cannot restart, so the deployment ends")
                    kill([self._actor])
                    return
            # It gives the server its settings as it starts.
            kill([self._actor], restarts=True)

    def _watch(self) -> None:
        while not self.stopped.wait(WATCH_SECONDS):
            # Silence from Ray is no reason to drop the rows.
            with contextlib.suppress(Exception):
                if not ray.is_initialized() or has_ended(self._actor):
                    self.stop()


class Elsewhere:
    """Stands in for the server in the controller's actor. `holder` is the actor that runs it, if any does."""

    def __init__(self, contact: Contact, holder: Any = None) -> None:
        self.address = contact.address
        self._holder = holder
        self._stopped = threading.Event()

    def wait(self) -> str:
        while not self._stopped.wait(None if self._holder is None else WATCH_SECONDS):
            with contextlib.suppress(Exception):
                if has_ended(self._holder):
                    return "the actor that ran it has died"
        return "its actor has let go of it"

    def stop(self) -> None:
        """The server itself goes on."""
        self._stopped.set()


def start_holder(name: str, namespace: str, contact: Contact, settings: Mapping[str, Any]) -> Elsewhere:
    """In the actor of a detached controller. After a restart it finds the same holder."""
    context = ray.get_runtime_context()
    naming = {"name": name, "namespace": namespace, "lifetime": "detached", "get_if_exists": True}
    maker = _HolderActor.options(**naming, **mortal_on(context.get_node_id()))
    holder = maker.remote(context.current_actor, contact, settings)
    answer(holder.start.remote, "the controller's server", time.monotonic() + START_SECONDS_MAX)
    return Elsewhere(contact, holder)


class _Holder:
    def __init__(self, actor: Any, contact: Contact, settings: Mapping[str, Any]) -> None:
        stop_volunteering()
        self._resident = Resident(actor, contact, settings)
        threading.Thread(target=self._follow, args=[ray.get_runtime_context().current_actor], daemon=True).start()

    def start(self) -> None:
        self._resident.start()

    def _follow(self, itself: Any) -> None:
        self._resident.stopped.wait()
        kill([itself])


_HolderActor = actor_class("HeadraceServer", _Holder)
