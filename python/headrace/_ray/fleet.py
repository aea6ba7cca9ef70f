"""The actors of one deployment, as their owner sees them."""

import atexit
import contextlib
import itertools
import logging
import os
import threading
from collections.abc import Callable
from typing import Any

import ray

from .. import _native
from .._errors import Error, UnavailableError
from .actors import ActorEndedError, answer, find_actor, kept_on, kill, pause, shut_down
from .addresses import Contact, Node, default_token, lasting_port
from .nodes import Nodes

_WATCH_SECONDS = 2.0

logger = logging.getLogger("headrace")


class Fleet:
    """A named controller, and a unit on every eligible node, also on those that join later.

    The owner starts all of them itself, since an actor that the controller had started would end with it. A unit's
    actor has the methods `address`, which raises if its server cannot start, and `shutdown`.
    """

    def __init__(self, controller: Any, name: str, namespace: str, contact: Contact) -> None:
        self.controller = controller
        self.contact = contact
        # By their names.
        self.units: dict[str, Any] = {}
        self._name = name
        self._namespace = namespace
        self._placed: dict[Node, str] = {}
        self._numbers = itertools.count()
        self._process = os.getpid()
        self._link: _native.Client | None = None
        self._lock = threading.RLock()
        self._closed = threading.Event()
        atexit.register(self.close)

    @classmethod
    def start_controller(
        cls, name: str, namespace: str, node: Node, token: str | None, start: Callable[..., Any]
    ) -> "Fleet | None":
        """`start` makes the actor, from its Ray options, contact and listener. `None` if another has the name."""
        port = lasting_port()
        contact = Contact(node.address(port), default_token() if token is None else token)
        try:
            actor = start({"name": name, "namespace": namespace, **kept_on(node.id)}, contact, node.listening(port))
        except ValueError:
            if find_actor(name, namespace) is None:
                raise
            return None
        return cls(actor, name, namespace, contact)

    def start_units(self, nodes: Nodes, prefix: str, start: Callable[[dict[str, Any], Node], Any]) -> None:
        """`start` makes a unit's actor with the Ray options that it is given. This does not wait for them."""
        self._nodes, self._prefix, self._start = nodes, prefix, start
        self._cover(nodes.require_eligible())

    def watch(self) -> None:
        """From now on, serve the nodes that join, and end the units if the controller is ended for good."""
        threading.Thread(target=self._watch, name="headrace-fleet", daemon=True).start()

    def wait(self, deadline: float) -> dict[str, str]:
        """Until the unit of every live eligible node has joined the controller. Gives their addresses by name."""
        while True:
            self._check_in()
            with self._lock:
                placed = {name: (node, self.units[name]) for node, name in self._placed.items()}
            # They start in parallel, so asking in turn costs only the round trips.
            try:
                addresses = {
                    name: answer(unit.address.remote, f"the storage unit on {node.ip}", deadline)
                    for name, (node, unit) in placed.items()
                }
            except ActorEndedError:
                if {node for node, _ in placed.values()} <= set(self._nodes.eligible()):
                    raise
                continue
            if not (missing := set(addresses.values()) - set(self._joined())):
                return addresses
            pause(deadline, f"the storage units at {', '.join(sorted(missing))} did not join in time")

    def close(self) -> None:
        """In a forked child this does nothing."""
        if self._process != os.getpid():
            return
        with self._lock:
            if self._closed.is_set():
                return
            self._closed.set()
            atexit.unregister(self.close)
            if self._link is not None:
                self._link.close()
            try:
                shut_down(list(self.units.values()))
            finally:
                kill([self.controller])

    def _check_in(self) -> None:
        with self._lock:
            if self._closed.is_set() or not self._is_current():
                raise UnavailableError(f"the deployment {self._name!r} has ended")
            self._cover(self._nodes.eligible())

    def _is_current(self) -> bool:
        """The name stays through a restart."""
        return ray.is_initialized() and bool(find_actor(self._name, self._namespace) == self.controller)

    def _cover(self, nodes: list[Node]) -> None:
        for departed in self._placed.keys() - nodes:
            kill([self.units.pop(self._placed.pop(departed))])
        for node in nodes:
            if node not in self._placed:
                name = f"{self._prefix}#{next(self._numbers)}"
                # One that is still there has lost its controller.
                if orphan := find_actor(name, self._namespace):
                    shut_down([orphan])
                self.units[name] = self._start({"name": name, "namespace": self._namespace, **kept_on(node.id)}, node)
                self._placed[node] = name

    def _joined(self) -> list[str]:
        """None while the controller is down."""
        with contextlib.suppress(UnavailableError):
            self._link = self._link or self.contact.connect()
            return self._link.units().wait()  # type: ignore[no-any-return]
        return []

    def _watch(self) -> None:
        while not self._closed.wait(_WATCH_SECONDS) and ray.is_initialized():
            try:
                # Ray is asked for more than its nodes only on a change: no other call is safe beside `ray.shutdown`.
                if not self._joined() or self._placed.keys() != set(self._nodes.eligible()):
                    self._check_in()
            except Error:
                self.close()
            except Exception as error:
                if ray.is_initialized():
                    logger.warning("cannot look for new Ray nodes: %s", error)
