"""Headrace across a Ray cluster. Unlike `headrace` itself, this imports Ray."""

import contextlib
import time
from collections.abc import Mapping
from typing import Any

from . import _native, _ray
from ._client import Client
from ._errors import InvalidInputError, UnavailableError
from ._ray import START_SECONDS_MAX, Contact, Fleet, Node, Nodes
from ._server import Folders

__all__ = ["Deployment", "connect", "start"]

_NAMESPACE = "headrace"
_DEFAULT_NAME = "default"

# By name, for forked children, which cannot ask Ray.
_known: dict[str, Contact] = {}


class _Controller:
    def __init__(self, contact: Contact, settings: dict[str, Any], metrics: str | None) -> None:
        def start() -> _native.Server:
            with contextlib.ExitStack() as cleanup:
                server = _native.Server("controller", token=contact.token, **settings)
                cleanup.callback(server.stop)
                self._exporter = None if metrics is None else _native.Exporter(contact.address, contact.token, metrics)
                cleanup.pop_all()
            return server

        self._contact = contact
        self._is_open = _ray.has_restarted()
        self._host = _ray.Host(start)

    def metrics_address(self) -> str | None:
        self._host.running()
        return None if self._exporter is None else self._exporter.address

    def open(self) -> None:
        self._is_open = True

    def contact(self) -> Contact | None:
        """`None` until the first units have joined."""
        self._host.running()
        return self._contact if self._is_open else None


class _Unit:
    def __init__(self, controller: Contact, node: Node, settings: dict[str, Any]) -> None:
        self._host = _ray.host_unit(controller, node, settings)

    def address(self) -> str:
        return self._host.running().address

    def shutdown(self) -> None:
        self._host.stop()


_ControllerActor = _ray.actor_class("HeadraceController", _Controller)
_UnitActor = _ray.actor_class("HeadraceUnit", _Unit)


class Deployment(contextlib.AbstractContextManager["Deployment"]):
    """A controller and its storage units, which end with the process that started them. Made by `start`."""

    def __init__(self, name: str, fleet: Fleet) -> None:
        self._name = name
        self._fleet = fleet
        self._metrics_address: str | None = None

    @property
    def address(self) -> str:
        """The controller's, for the commands and for clients outside of Ray. It stays the same through restarts."""
        return self._fleet.contact.address

    @property
    def metrics_address(self) -> str | None:
        return self._metrics_address

    def wait(self, timeout: float = START_SECONDS_MAX) -> None:
        """Wait until the controller runs, and has the unit of every eligible node: after a restart, or a new node."""
        deadline = _deadline(timeout)
        _ray.require_own_ray("wait in the parent")
        if not _ray.is_running():
            raise UnavailableError(f"the deployment {self._name!r} has ended")
        self._metrics_address = _ray.answer(self._fleet.controller.metrics_address.remote, "the controller", deadline)
        self._fleet.wait(deadline)

    def close(self) -> None:
        """Stop, and drop all that is stored. In a forked child this does nothing."""
        self._fleet.close()

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> Any:
        raise InvalidInputError("a Deployment stays in its process; others call headrace.ray.connect with its name")

    def __repr__(self) -> str:
        return f"<headrace.ray.Deployment {self._name!r} at {self.address}>"


def start(
    name: str = _DEFAULT_NAME,
    *,
    memory: int | str | None = None,
    controller_memory: int | str | None = None,
    spill_dir: Folders | None = None,
    disk: int | str | None = None,
    keep_warm: float | None = None,
    required_node_resource: str | None = None,
    advertise: Mapping[str, str] | None = None,
    metrics: str | None = None,
    token: str | None = None,
    timeout: float = START_SECONDS_MAX,
) -> Deployment:
    """Start a controller on this node, and a storage unit on every eligible node, now and as nodes join.

    Ray restarts whichever of them dies, empty. They reserve no Ray CPU.

    Args:
        name: What `connect` finds it by, from any job of the cluster.
        memory: Each unit's byte budget. This, `spill_dir`, `disk` and `keep_warm` are those of `headrace.serve`.
        controller_memory: The byte budget for keys, tags and bookkeeping. The default follows the units'.
        required_node_resource: Only nodes that have this Ray resource are eligible.
        advertise: `{a node's address in Ray: the host at which to reach its servers}`, where the two differ.
        metrics: "host:port" of this node at which to serve Prometheus metrics.
        token: The secret. The default is `HEADRACE_TOKEN`, or else a new one, which only `connect` gives out.
        timeout: Seconds to wait for the servers.
    """
    deadline, nodes = _deadline(timeout), Nodes(required_node_resource, advertise)
    _check_name(name)
    _ray.require_own_ray("start the deployment in the parent")
    own = nodes.own()
    nodes.require_eligible()
    if isinstance(metrics, str) and metrics.endswith(":0"):
        metrics = f"{metrics.removesuffix(':0')}:{_ray.lasting_port()}"
    settings = {"memory": memory, "spill_dir": spill_dir, "disk": disk, "keep_warm": keep_warm}

    def start_controller(options: dict[str, Any], contact: Contact, listening: dict[str, Any]) -> Any:
        own_settings = {**listening, "controller_memory": controller_memory}
        return _ControllerActor.options(**options).remote(contact, own_settings, metrics)

    if not (fleet := Fleet.start_controller(_actor_name(name), _NAMESPACE, own, token, start_controller)):
        raise InvalidInputError(f"this Ray cluster has a deployment {name!r} already; connect to it")
    contact = fleet.contact
    with contextlib.ExitStack() as cleanup:
        deployment = cleanup.enter_context(Deployment(name, fleet))
        fleet.start_units(
            nodes, f"{name}/unit", lambda options, node: _UnitActor.options(**options).remote(contact, node, settings)
        )
        deployment.wait(max(deadline - time.monotonic(), 0))
        _ray.answer(fleet.controller.open.remote, "the controller", deadline)
        fleet.watch()
        cleanup.pop_all()
    _known[name] = contact
    return deployment


def connect(name: str = _DEFAULT_NAME, *, timeout: float = START_SECONDS_MAX) -> Client:
    """Connect to a deployment of this Ray cluster, waiting for up to `timeout` if it is starting or restarting.

    The client does not use Ray. After a restart of the controller, it works again once a checkpoint is loaded. A forked
    child reaches only a deployment that its parent has started or connected to, and does not wait.
    """
    deadline = _deadline(timeout)
    _check_name(name)
    if name not in _known or not _ray.has_inherited_ray():
        _known[name] = _find(name, deadline)
    contact = _known[name]
    return Client(contact.connect(), contact.address)


def _find(name: str, deadline: float) -> Contact:
    _ray.require_own_ray(f"connect to {name!r} before the fork")
    if found := _ray.find_ready(_actor_name(name), _NAMESPACE, "contact", f"the controller of {name!r}", deadline):
        return found[1]  # type: ignore[no-any-return]
    raise UnavailableError(f"this Ray cluster has no deployment {name!r}; call headrace.ray.start first")


def _actor_name(name: str) -> str:
    return f"{name}/controller"


def _check_name(name: str) -> None:
    if not isinstance(name, str) or not name or not name.isprintable():
        raise InvalidInputError(f"a deployment's name must be printable text, not {name!r}")


def _deadline(timeout: float) -> float:
    if not isinstance(timeout, int | float) or not timeout >= 0:
        raise InvalidInputError(f"`timeout` must be 0 or more seconds, not {timeout!r}")
    # Ray counts milliseconds in an integer.
    return time.monotonic() + min(timeout, 1e9)
