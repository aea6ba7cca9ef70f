"""The actors of `headrace.ray`, and how any job starts, finds and ends them."""

import contextlib
import re
from dataclasses import dataclass
from typing import Any

import ray

from .. import _native
from .actors import ActorEndedError, find_actor, list_actors, shut_down
from .addresses import Contact, Node, lasting_port
from .fleet import Fleet
from .hosting import Host, HostedUnit, actor_class, has_restarted
from .nodes import Nodes
from .residence import Elsewhere, start_controller_server, start_holder

NAMESPACE = "headrace"
_CONTROLLER_SETTINGS = ("controller_memory", "data_dir", "encrypt")
_UNIT_SETTINGS = ("memory", "data_dir", "spill_dir", "disk", "keep_warm", "encrypt")


def controller_name(deployment: str) -> str:
    return f"{deployment}/controller"


def find_units(deployment: str) -> dict[str, Any]:
    """By their names. Detached ones are still there after their controller's node was lost."""
    pattern = re.compile(rf"{re.escape(deployment)}/unit#[0-9a-f-]+")
    found = {name: find_actor(name, NAMESPACE) for name in list_actors(NAMESPACE) if pattern.fullmatch(name)}
    return {name: unit for name, unit in found.items() if unit is not None}


@dataclass(frozen=True)
class Plan:
    """What `start` was asked for."""

    name: str
    settings: dict[str, Any]
    # Only a detached deployment has one. It tells its units from those of an earlier one with the same name.
    run: str | None

    @property
    def nodes(self) -> Nodes:
        return Nodes(self.settings["required_node_resource"], self.settings["advertise"])

    def start_controller(self, token: str | None) -> Fleet | None:
        """`None` if another has the name."""
        metrics = self.settings["metrics"]
        if isinstance(metrics, str) and metrics.endswith(":0"):
            metrics = f"{metrics.removesuffix(':0')}:{lasting_port()}"

        def start(options: dict[str, Any], contact: Contact, settings: dict[str, Any] | None) -> Any:
            return _ControllerActor.options(**options).remote(self, contact, settings, metrics)

        settings = {name: self.settings[name] for name in _CONTROLLER_SETTINGS}
        place = controller_name(self.name), NAMESPACE, self.nodes
        return Fleet.start_controller(*place, token, settings, start, run=self.run)

    def start_server(self, contact: Contact, settings: dict[str, Any] | None) -> _native.Server | Elsewhere:
        """In the controller's actor."""
        if settings is None:
            return Elsewhere(contact)
        if contact.is_durable:
            return start_controller_server(contact, settings)
        return start_holder(f"{self.name}/server#{self.run}", NAMESPACE, contact, settings)

    def adopt(self, controller: Any, contact: Contact) -> Fleet:
        """Of a detached deployment that is running."""
        return Fleet(controller, controller_name(self.name), NAMESPACE, contact, self.run)

    def end_earlier_units(self) -> None:
        shut_down([unit for name, unit in find_units(self.name).items() if f"#{self.run}-" not in name])

    def define_units(self, fleet: Fleet) -> None:
        contact, settings = fleet.contact, {name: self.settings[name] for name in _UNIT_SETTINGS}

        def start(options: dict[str, Any], node: Node) -> Any:
            return _UnitActor.options(**options).remote(contact, node, settings)

        fleet.define_units(self.nodes, f"{self.name}/unit", start)


class _Controller:
    def __init__(self, plan: Plan, contact: Contact, settings: dict[str, Any] | None, metrics: str | None) -> None:
        def start() -> _native.Server | Elsewhere:
            with contextlib.ExitStack() as cleanup:
                server = plan.start_server(contact, settings)
                cleanup.callback(server.stop)
                self._exporter = None if metrics is None else _native.Exporter(contact.address, contact.token, metrics)
                cleanup.pop_all()
            return server

        self._plan, self._contact = plan, contact
        self._is_open = False
        self._fleet: Fleet | None = None
        self._host = Host(start)
        if has_restarted():
            self.open()

    def describe(self) -> tuple[Plan, Contact]:
        if self._host.is_stopped:
            raise ActorEndedError("the deployment is ending")
        return self._plan, self._contact

    def metrics_address(self) -> str | None:
        self._host.running()
        return None if self._exporter is None else self._exporter.address

    def open(self) -> None:
        """A detached one looks after the units from now on, since no job may be there to do it."""
        if self._plan.run is not None and self._fleet is None:
            self._fleet = self._plan.adopt(ray.get_runtime_context().current_actor, self._contact)
            self._plan.define_units(self._fleet)
            self._fleet.watch()
        self._is_open = True

    def contact(self) -> Contact | None:
        """`None` until the first units have joined, and while it ends."""
        if self._host.is_stopped:
            return None
        self._host.running()
        return self._contact if self._is_open else None

    def shutdown(self) -> None:
        if self._fleet is not None:
            self._fleet.close()
        self._host.stop()


_ControllerActor = actor_class("HeadraceController", _Controller)
_UnitActor = actor_class("HeadraceUnit", HostedUnit)
