"""The actors of one deployment, as a process that looks after them sees them."""

import atexit
import contextlib
import itertools
import logging
import os
import re
import secrets
import threading
from collections.abc import Callable
from typing import Any

import ray

from .. import _native
from .._errors import Error, UnavailableError
from .actors import answer, find_actor, kept_on, kill, pause, shut_down
from .addresses import Contact, Node, given_token, lasting_port
from .nodes import Nodes

_WATCH_SECONDS = 2.0

logger = logging.getLogger("headrace")


class Fleet:
    """A named controller, and a unit on every eligible node, also on those that join later.

    The owner starts all of them itself, since an actor that the controller had started would end with it. Each actor
    has the method `shutdown`, and a unit's has `address`, which raises if its server cannot start.

    With a `run`, they are detached and have no owner. A unit is then named after the run and its node, so that several
    processes can look after them at once.
    """

    def __init__(self, controller: Any, name: str, namespace: str, contact: Contact, run: str | None = None) -> None:
        self.controller = controller
        self.contact = contact
        # By their names.
        self.units: dict[str, Any] = {}
        self._name = name
        self._namespace = namespace
        self._run = run
        self._placed: dict[Node, str] = {}
        self._numbers = itertools.count()
        self._process = os.getpid()
        self._link: _native.Client | None = None
        self._lock = threading.RLock()
        self._closed = threading.Event()
        atexit.register(self.close)

    @classmethod
    def start_controller(
        cls,
        name: str,
        namespace: str,
        node: Node,
        token: str | None,
        start: Callable[..., Any],
        *,
        is_durable: bool,
        run: str | None = None,
    ) -> "Fleet | None":
        """`start` makes the actor, from its Ray options, contact and listener. `None` if another has the name."""
        port, token = lasting_port(), given_token(token)
        contact = Contact(node.address(port), secrets.token_hex(32) if token is None else token, is_durable)
        try:
            actor = start(_options(name, namespace, node, run), contact, node.listening(port))
        except ValueError as error:
            # To look the name up would not tell, since its holder may have ended meanwhile.
            if not re.search("already (taken|exists)", str(error)):
                raise
            return None
        return cls(actor, name, namespace, contact, run)

    def define_units(self, nodes: Nodes, prefix: str, start: Callable[[dict[str, Any], Node], Any]) -> None:
        """`start` makes a unit's actor with the Ray options that it is given."""
        self._nodes, self._prefix, self._start = nodes, prefix, start

    def start_units(self) -> None:
        """This does not wait for them."""
        self._cover()

    def watch(self) -> None:
        """From now on, serve the nodes that join, and end the units if the controller is ended for good."""
        threading.Thread(target=self._watch, name="headrace-fleet", daemon=True).start()

    def wait(self, deadline: float) -> dict[str, str]:
        """Until the unit of every live eligible node has joined, and serves what it finds. Gives their addresses."""
        while True:
            self._check_in()
            eligible = self._nodes.eligible()
            with self._lock:
                placed = {name: (node, self.units[name]) for node, name in self._placed.items() if node in eligible}
            # They start in parallel, so asking in turn costs only the round trips.
            try:
                addresses = {
                    name: answer(unit.address.remote, f"the storage unit on {node.ip}", deadline)
                    for name, (node, unit) in placed.items()
                }
            except UnavailableError:
                # Its node has died, or is being drained.
                if {node for node, _ in placed.values()} <= set(self._nodes.eligible()):
                    raise
                continue
            if missing := set(addresses.values()) - set(self._joined()):
                pause(deadline, f"the storage units at {', '.join(sorted(missing))} did not join in time")
            elif self.contact.is_durable and self._ask(_native.Client.unserved_estates) != 0:
                pause(deadline, "the storage units did not take over the files in the data folder in time")
            else:
                return addresses

    def close(self) -> None:
        """Ends the actors, unless they are detached. In a forked child this does nothing."""
        self._close(ends_actors=self._run is None)

    def end(self) -> None:
        self._close(ends_actors=True)

    def _close(self, ends_actors: bool) -> None:
        if self._process != os.getpid():
            return
        with self._lock:
            if self._closed.is_set():
                return
            self._closed.set()
            atexit.unregister(self.close)
            if self._link is not None:
                self._link.close()
            if not ends_actors:
                return
            try:
                shut_down(list(self.units.values()))
            finally:
                # A killed process lingers, and the next start would find the data folder in use.
                (shut_down if self.contact.is_durable else kill)([self.controller])

    def _check_in(self) -> None:
        with self._lock:
            if self._closed.is_set() or not self._is_current():
                raise UnavailableError(f"the deployment {self._name!r} has ended, or is closed")
            self._cover()

    def _is_current(self) -> bool:
        """The name stays through a restart."""
        return ray.is_initialized() and bool(find_actor(self._name, self._namespace) == self.controller)

    def _cover(self) -> None:
        for departed in self._placed.keys() - self._nodes.living():
            kill([self.units.pop(self._placed.pop(departed))])
        for node in self._nodes.eligible():
            if node not in self._placed:
                name = self._name_unit(node)
                options = {**_options(name, self._namespace, node, self._run), "get_if_exists": self._run is not None}
                self.units[name] = self._start(options, node)
                self._placed[node] = name

    def _name_unit(self, node: Node) -> str:
        if self._run is not None:
            return f"{self._prefix}#{self._run}-{node.id}"
        name = f"{self._prefix}#{next(self._numbers)}"
        # One that is still there has lost its controller.
        if orphan := find_actor(name, self._namespace):
            shut_down([orphan])
        return name

    def _joined(self) -> list[str]:
        return self._ask(_native.Client.units) or []

    def _ask(self, question: Callable[[_native.Client], _native.Call]) -> Any:
        """`None` while the controller is down, or turns clients away since it cannot write its journal."""
        with contextlib.suppress(Error):
            self._link = self._link or self.contact.connect()
            return question(self._link).wait()
        return None

    def _watch(self) -> None:
        while not self._closed.wait(_WATCH_SECONDS) and ray.is_initialized():
            try:
                # Ray is asked for more than its nodes only on a change: no other call is safe beside `ray.shutdown`.
                if not self._joined() or not {*self._nodes.eligible()} <= self._placed.keys() <= {
                    *self._nodes.living()
                }:
                    self._check_in()
            except Error:
                self.close()
            except Exception as error:
                if ray.is_initialized():
                    logger.warning("cannot look for new Ray nodes: %s", error)


def _options(name: str, namespace: str, node: Node, run: str | None) -> dict[str, Any]:
    return {"name": name, "namespace": namespace, "lifetime": None if run is None else "detached", **kept_on(node.id)}
