"""The actors of one deployment, as a process that looks after them sees them."""

import atexit
import contextlib
import logging
import os
import secrets
import threading
from collections.abc import Callable, Mapping
from typing import Any

import ray

from .. import _native
from .._errors import Error, UnavailableError
from .actors import (
    ActorEndedError,
    answer,
    find_actor,
    has_died,
    kept_on,
    kill,
    mortal_on,
    pause,
    shut_down,
    unless_taken,
)
from .addresses import Contact, Node, given_token
from .idling import IdleNodes
from .nodes import Nodes, lasting_port_on
from .residence import Equip, Resident

_WATCH_SECONDS = 2.0
# Of units, during one `wait`. It may be the start itself that ends them.
_DEATHS_MAX = 3

logger = logging.getLogger("headrace")


class Fleet:
    """A named controller, and a unit on every eligible node, also on those that join later.

    The owner starts all of them itself, since an actor that the controller had started would end with it. Each actor
    has the method `shutdown`. A unit's also has `leave`, and `address`, which raises if its server cannot start.

    Ray's memory monitor first kills what Ray would restart. So a unit that has the only copy of its cells is not left
    to Ray to restart, and is replaced from here. For the same reason the owner runs such a controller's server itself.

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
        self._numbered: dict[Node, str] = {}
        self._process = os.getpid()
        self._link: _native.Client | None = None
        self._resident: Resident | None = None
        self._lock = threading.RLock()
        self._closed = threading.Event()
        atexit.register(self.close)

    @classmethod
    def start_controller(
        cls,
        name: str,
        namespace: str,
        nodes: Nodes,
        token: str | None,
        settings: Mapping[str, Any],
        start: Callable[[dict[str, Any], Contact, dict[str, Any] | None], Any],
        *,
        run: str | None = None,
        equip: Equip | None = None,
    ) -> "Fleet | None":
        """`None` if another has the name.

        `start` makes the actor, from its Ray options, the contact and the server's whole settings. It gets no settings
        if the server runs in this process, and `equip` is for that case.
        """
        home, is_durable = nodes.home(), settings["data_dir"] is not None
        is_resident = run is None and not is_durable
        node = nodes.own() if is_resident else home
        port, token = lasting_port_on(node), given_token(token)
        contact = Contact(node.address(port), secrets.token_hex(32) if token is None else token, is_durable)
        whole, actor = {**node.listening(port), **settings}, None
        with unless_taken():
            options = {**_naming(name, namespace, run), **kept_on(home.id)}
            actor = start(options, contact, None if is_resident else whole)
        if actor is None:
            return None
        fleet = cls(actor, name, namespace, contact, run)
        if is_resident:
            with contextlib.ExitStack() as cleanup:
                cleanup.callback(fleet.end)
                fleet._resident = Resident(actor, contact, whole, equip)
                fleet._resident.start()
                cleanup.pop_all()
        return fleet

    def define_units(self, nodes: Nodes, prefix: str, start: Callable[[dict[str, Any], Node], Any]) -> None:
        """`start` makes a unit's actor with the Ray options that it is given."""
        self._nodes, self._prefix, self._start = nodes, prefix, start
        self._idle = IdleNodes(nodes.are_chosen)

    def start_units(self) -> None:
        """This does not wait for them."""
        self._cover()

    def watch(self) -> None:
        """From now on, keep a unit on each node that is to have one, and end them if the controller is ended."""
        threading.Thread(target=self._watch, name="headrace-fleet", daemon=True).start()

    def wait(self, deadline: float) -> dict[str, str]:
        """Until the unit of every live eligible node has joined, and serves what it finds. Gives their addresses."""
        deaths = 0
        while True:
            self._check_in()
            wanted = self._wanted()
            with self._lock:
                placed = {name: (node, self.units[name]) for node, name in self._placed.items() if node in wanted}
            # They start in parallel, so asking in turn costs only the round trips.
            try:
                addresses = {
                    name: answer(unit.address.remote, f"the storage unit on {node.ip}", deadline)
                    for name, (node, unit) in placed.items()
                }
            except UnavailableError as error:
                # Unless its node has died, or is being drained.
                if {node for node, _ in placed.values()} <= set(self._wanted()):
                    deaths += 1
                    if not isinstance(error, ActorEndedError) or deaths > _DEATHS_MAX:
                        raise
                continue
            if len(placed) < len(wanted):
                pause(deadline, "the storage units were not started in time")
            elif missing := set(addresses.values()) - set(self._joined()):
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
            if self._resident is not None:
                self._resident.announce_end()
            try:
                shut_down(list(self.units.values()))
            finally:
                # A killed process lingers, and the next start would take it for live, or find the data folder in use.
                shut_down([self.controller])
                if self._resident is not None:
                    self._resident.stop()

    def _check_in(self) -> None:
        with self._lock:
            if self._closed.is_set() or not self._is_current():
                raise UnavailableError(f"the deployment {self._name!r} has ended, or is closed")
            self._cover()

    def _is_current(self) -> bool:
        """The name stays through a restart."""
        return ray.is_initialized() and bool(find_actor(self._name, self._namespace) == self.controller)

    def _wanted(self) -> list[Node]:
        return [node for node in self._nodes.eligible() if node.id not in self._idle.vacated]

    def _gone(self) -> list[Node]:
        """Those whose unit has died, alone or with the node."""
        with self._lock:
            living = set(self._nodes.living())
            return [node for node, name in self._placed.items() if node not in living or has_died(self.units[name])]

    def _cover(self) -> None:
        for node in self._gone():
            kill([self.units.pop(self._placed.pop(node))])
        for node in self._wanted():
            if node not in self._placed:
                name = self._name_unit(node)
                options = {**_naming(name, self._namespace, self._run), "get_if_exists": self._run is not None}
                options |= (kept_on if self.contact.is_durable else mortal_on)(node.id)
                # Ray may not have freed the name of the one that died.
                with unless_taken():
                    self.units[name] = self._start(options, node)
                    self._placed[node] = name

    def _name_unit(self, node: Node) -> str:
        if self._run is not None:
            return f"{self._prefix}#{self._run}-{node.id}"
        if node not in self._numbered:
            self._numbered[node] = f"{self._prefix}#{len(self._numbered)}"
            # One that is still there has lost its controller.
            if orphan := find_actor(self._numbered[node], self._namespace):
                shut_down([orphan])
        return self._numbered[node]

    def _vacate_idle_nodes(self) -> None:
        eligible = {node.id: node for node in self._nodes.eligible()}
        self._idle.review(eligible, lambda: self._ask(_native.Client.unit_loads))
        with self._lock:
            for node in (eligible[it] for it in self._idle.vacated if not self._closed.is_set()):
                # Any job may have started a detached one.
                is_possible = node in self._placed or self._run is not None
                if is_possible and (unit := find_actor(self._name_unit(node), self._namespace)):
                    unit.leave.remote()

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
                # Ray is asked for more than its tables only on a change: no other call is safe beside `ray.shutdown`.
                if not self._joined() or not {*self._wanted()} <= self._placed.keys() or self._gone():
                    self._check_in()
                if self._idle.is_due():
                    self._vacate_idle_nodes()
            except Error:
                self.close()
            except Exception as error:
                if ray.is_initialized():
                    logger.warning("cannot look after the storage units: %s", error)


def _naming(name: str, namespace: str, run: str | None) -> dict[str, Any]:
    return {"name": name, "namespace": namespace, "lifetime": None if run is None else "detached"}
